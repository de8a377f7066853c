#include "ckpt/edit.h"

#include <algorithm>

#include "ckpt/text.h"
#include "formats/json_file.h"
#include "io/file.h"
#include "io/output_file.h"
#include "ops/editor.h"
#include "ops/in_place.h"
#include "ops/storages.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

struct Definition {
  EditKind kind;
  void (*apply)(Editor&, const edits::Arguments&);
};

const std::vector<Definition>& definitions() {
  static const std::vector<Definition> all{
      {{"normalize", {}, "Remove the prefixes of DDP, torch.compile and FSDP"}, edits::normalize},
      {{"strip-prefix", {"P"}, "Remove P from the keys that begin with it"}, edits::strip_prefix},
      {{"add-prefix", {"P"}, "Put P before every key"}, edits::add_prefix},
      {{"rename", {"REGEX", "REPLACEMENT"}, "Replace every match in the keys; \\1 is a group"},
       edits::rename},
      {{"fit", {"MODEL"}, "Map the keys onto MODEL's, and drop what does not fit"}, edits::fit},
      {{"keep", {"GLOB"}, "Drop the weights that do not match"}, edits::keep},
      {{"drop", {"GLOB"}, "Drop the values that match"}, edits::drop},
      {{"wrap", {"KEY"}, "Nest everything under KEY"}, edits::wrap},
      {{"set", {"PATH", "JSON"}, "Set or add a value"}, edits::set},
      {{"only-weights", {}, "Keep nothing but the state dict"}, edits::only_weights},
      {{"promote-ema", {}, "Give the model the values of its EMA"}, edits::promote_ema},
      {{"shrink", {}, "Cut from storages what no tensor views"}, edits::shrink},
      {{"cast", {"DTYPE"}, "Cast the floating weights"}, edits::cast},
      {{"select", {"GLOB", "DIM", "I,J,..."}, "Keep these indices of a dimension, in this order"},
       edits::select},
      {{"pad", {"GLOB", "DIM", "SIZE"}, "Grow a dimension to SIZE with zeros"}, edits::pad},
      {{"pad-mean", {"GLOB", "DIM", "SIZE"}, "Grow a dimension to SIZE with the mean along it"},
       edits::pad_mean},
      {{"transpose", {"GLOB", "DIM", "DIM"}, "Swap two dimensions"}, edits::transpose},
      {{"reshape", {"GLOB", "SHAPE"}, "Reshape, as in 768,-1"}, edits::reshape},
      {{"split", {"NAME", "DIM", "A,B,..."}, "Split each NAME into parts: qkv 0 q,k,v"},
       edits::split},
      {{"split-interleaved",
        {"NAME", "DIM", "GROUPS", "A,B,..."},
        "Split parts that alternate GROUPS times"},
       edits::split},
      {{"fuse", {"A,B,...", "DIM", "NAME"}, "Join parts into one NAME: q,k,v 0 qkv"}, edits::fuse},
      {{"fuse-interleaved",
        {"A,B,...", "DIM", "GROUPS", "NAME"},
        "Join parts so that they alternate GROUPS times"},
       edits::fuse},
      {{"resize-pos-embed",
        {"GLOB", "GRID"},
        "Resample a ViT's position embedding to GRID patches"},
       edits::resize_pos_embed},
      {{"in-channels", {"GLOB", "N"}, "Adapt a convolution to N input channels"},
       edits::in_channels},
  };
  return all;
}

const Definition& definition_of(const Edit& edit) {
  const auto found = std::ranges::find(definitions(), edit.name,
                                       [](const Definition& each) { return each.kind.name; });
  if (found == definitions().end()) fail(Fault::usage, "there is no edit named {}", edit.name);
  if (const std::size_t wanted = found->kind.parameters.size(); edit.arguments.size() != wanted) {
    fail(Fault::usage, "{} takes {}, and not {}", edit.name, counted(wanted, "argument"),
         edit.arguments.size());
  }
  return *found;
}

std::string as_option(const Edit& edit) {
  std::string text = "--" + edit.name;
  for (const std::string& argument : edit.arguments) text += " " + shell_quoted(argument);
  return text;
}

void warn_of_stale_optimizers(Editor& editor) {
  if (!editor.moved_weights && !editor.renamed_weights) return;
  walk(editor.checkpoint.root(), [&](const Entry& entry) {
    const Value* groups = param_groups_of(*entry.slot);
    if (groups == nullptr) return Walk::enter;
    // State is matched to parameters by position, unless it has their names.
    bool has_names = false;
    for_each_child(*groups, [&](Value, const Value& group) {
      for_each_child(group, [&](Value key, const Value& list) {
        const Object* items = list.object();
        has_names |=
            key.equals("param_names") || (key.equals("params") && items != nullptr &&
                                          std::ranges::any_of(items->items, &Value::is_string));
      });
    });
    if (editor.moved_weights || has_names) {
      editor.report.warnings.push_back(fmt::format(
          "the optimizer state at {0} is now out of step with the weights; --drop {0} removes it",
          shell_quoted(entry.path)));
    }
    return Walk::skip;
  });
}

}  // namespace

std::vector<EditKind> edit_kinds() {
  std::vector<EditKind> kinds;
  for (const Definition& definition : definitions()) kinds.push_back(definition.kind);
  return kinds;
}

std::vector<Edit> read_edits(const std::filesystem::path& file) {
  using Json = nlohmann::ordered_json;
  const auto parse = [](const Json& json) {
    std::vector<Edit> edits;
    const auto is_edit = [](const Json& item) {
      return item.is_array() && !item.empty() && item[0].is_string();
    };
    if (!json.is_array() || !std::all_of(json.begin(), json.end(), is_edit)) {
      fail(Fault::usage,
           R"(it should be a list of lists, such as [["normalize"], ["drop", "head.*"]])");
    }
    for (const Json& item : json) {
      Edit& edit = edits.emplace_back(Edit{item[0]});
      edit.name.erase(0, edit.name.find_first_not_of('-'));
      for (auto argument = item.begin() + 1; argument != item.end(); ++argument) {
        const bool is_value = edit.name == "set" && edit.arguments.size() == 1;
        std::string text =
            argument->is_string() && !is_value ? argument->get<std::string>() : argument->dump();
        // A list of indices, sizes or names.
        if (argument->is_array() && !is_value) {
          std::erase_if(text, [](char c) { return c == '[' || c == ']' || c == '"'; });
        }
        edit.arguments.push_back(std::move(text));
      }
      definition_of(edit);
    }
    return edits;
  };
  return naming(file.string(),
                [&] { return with_json<Json>(open_file(file), "the list of edits", parse); });
}

EditReport apply_edits(Checkpoint& checkpoint, const std::vector<Edit>& edits,
                       const RunOptions& run, const std::string& path) {
  unshare_weight_sets(checkpoint, [](const WeightSet&) { return true; });
  const StorageUse use(checkpoint.root());
  Editor editor(checkpoint, run);
  within(checkpoint, path, [&] {
    const std::string subject = checkpoint.name();
    for (const Edit& edit : edits) {
      naming(subject + ": " + as_option(edit),
             [&] { definition_of(edit).apply(editor, edit.arguments); });
    }
  });
  use.trim_vacated(checkpoint.root());
  warn_of_stale_optimizers(editor);
  return std::move(editor.report);
}

EditReport edit(const std::string& argument, const std::vector<Edit>& edits,
                const EditOptions& options) {
  if (!options.in_place && !options.dry_run) check_writable(options.output, options.replace);
  const auto [file, path] = split_argument(argument);
  Checkpoint checkpoint = open(options.in_place ? file : argument);
  EditReport report = apply_edits(checkpoint, edits, options.run, options.in_place ? path : "");
  if (options.in_place) check_in_place(checkpoint, report);
  if (options.dry_run) {
    report.changes =
        diff(open(options.in_place ? file : argument), checkpoint, {.run = options.run}).changes;
  } else if (options.in_place) {
    save_in_place(checkpoint, report, options.run);
  } else {
    for (Remark& remark :
         convert(checkpoint, options.output, {.replace = options.replace, .run = options.run})) {
      report.remarks.push_back(std::move(remark));
    }
  }
  return report;
}

}  // namespace ckpt
