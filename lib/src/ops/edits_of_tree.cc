#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ckpt/text.h"
#include "formats/json_file.h"
#include "ops/editor.h"
#include "ops/fits.h"
#include "ops/keys.h"
#include "ops/storages.h"
#include "ops/surgery.h"

namespace ckpt::edits {
namespace {

using Json = nlohmann::ordered_json;

Value value_of(const Json& json, Arena& arena) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_string()) return arena.text(json.get<std::string>());
  if (json.is_number_float()) return Value(json.get<double>());
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX) {
    fail(Fault::usage, "{} is too large", json.dump());
  }
  if (json.is_number()) return Value(json.get<std::int64_t>());
  Object contents{.form = json.is_array() ? Object::Form::list : Object::Form::dict};
  for (const auto& [key, item] : json.items()) {
    json.is_array() ? contents.items.push_back(value_of(item, arena))
                    : contents.add(arena, key, value_of(item, arena));
  }
  return arena.object(std::move(contents));
}

/// Where a path leads: to values, or to a dict that could take it as a new key.
struct Destinations {
  std::vector<Value*> slots;
  Object* parent = nullptr;
  std::string key;

  void search(Value& root, const std::string& path) {
    walk(root, [&](const Entry& entry) {
      if (entry.slot != &root && entry.path == path) slots.push_back(entry.slot);
      const std::string above = entry.slot == &root ? "" : entry.path + ".";
      if (!path.starts_with(above)) return Walk::skip;
      const std::string rest = path.substr(above.size());
      Object* object = entry.slot->object();
      if (object == nullptr) return Walk::enter;
      const bool is_dict = object->form == Object::Form::dict ||
                           (object->form != Object::Form::list && object->items.empty() &&
                            is_container(*entry.slot));
      if ((is_module(*entry.slot) || !is_container(*entry.slot)) &&
          object->state().object() != nullptr) {
        // The attributes of a Namespace or a module are set too.
        if (Value attributes = object->state();
            !is_module(*entry.slot) || object->attribute(rest) != nullptr) {
          search(attributes, rest);
        }
      } else if (is_dict && rest.find('.') == std::string::npos) {
        parent = object;
        key = rest;
      }
      return Walk::enter;
    });
  }
};

/// Pairs each tensor of the model with its average. Either list may be a part of a weight set.
std::vector<std::pair<Value*, Value>> match_averages(const std::vector<Entry>& model,
                                                     const std::vector<Entry>& ema,
                                                     const std::string& owner) {
  const std::vector<Entry> targets = normalized(model, owner);
  const std::vector<Entry> averages = normalized(ema, owner);
  const std::vector<Fit> fits = best_fits(shaped_keys(averages), shaped_keys(targets));
  if (fits.size() != 1) {
    fail(Fault::refused, "the EMA's keys fit the model's in {} ways", fits.size());
  }
  std::unordered_map<std::string_view, const Entry*> by_key;
  for (const Entry& target : targets) by_key.emplace(target.path, &target);
  std::vector<std::pair<Value*, Value>> pairs;
  for (const Entry& average : averages) {
    const Shape& shape = average.node()->tensor.shape;
    const Fit& fit = fits.front();
    const auto target =
        average.path.starts_with(fit.from)
            ? by_key.find(std::string(fit.to) + average.path.substr(fit.from.size()))
            : by_key.end();
    if (target != by_key.end() && target->second->node()->tensor.shape == shape) {
      pairs.emplace_back(target->second->slot, *average.slot);
    } else if (!shape.empty()) {  // A scalar is the EMA's own step count or decay.
      fail(Fault::refused, "the EMA's {} has no place in the model", average.path);
    }
  }
  return pairs;
}

/// Stripped YOLO files and others keep `model: None` beside their EMA.
bool fill_empty_model(Editor& editor, const WeightSet& ema) {
  Value* model = editor.checkpoint.root().object() != nullptr
                     ? editor.checkpoint.root().object()->find("model")
                     : nullptr;
  if (model == nullptr || !model->is(Value::Kind::none)) return false;
  *model = *ema.slot;
  unshare_weight_sets(editor.checkpoint, [](const WeightSet& set) { return set.path == "model"; });
  editor.promoted = "model";
  return true;
}

}  // namespace

void keep(Editor& editor, const Arguments& arguments) {
  std::unordered_set<const Value*> kept;
  for (const Entry& match : editor.values_matching(arguments[0])) {
    for (const Entry& entry : list_tensors(*match.slot)) kept.insert(entry.slot);
  }
  std::vector<Entry> others;
  bool keeps_any = false;
  for (WeightSet& set : find_weight_sets(editor.checkpoint.root())) {
    keeps_any |= std::erase_if(set.tensors,
                               [&](const Entry& entry) { return kept.contains(entry.slot); }) > 0;
    others.insert(others.end(), set.tensors.begin(), set.tensors.end());
  }
  if (!keeps_any) fail(Fault::usage, "it matches no weight");
  editor.remove(others);
}

void drop(Editor& editor, const Arguments& arguments) {
  if (!is_container(editor.checkpoint.root())) fail(Fault::usage, "nothing would be left");
  editor.remove(editor.values_matching(arguments[0]));
}

void wrap(Editor& editor, const Arguments& arguments) {
  if (arguments[0].empty()) fail(Fault::usage, "the key is empty");
  ckpt::wrap(editor.checkpoint, arguments[0]);
  if (editor.promoted) editor.promoted = join_path(arguments[0], *editor.promoted);
}

void set(Editor& editor, const Arguments& arguments) {
  const std::string& path = arguments[0];
  Arena& arena = editor.checkpoint.arena();
  if (!Json::accept(arguments[1])) {
    fail(Fault::usage, "the value is not JSON; a string needs its own quotes, as in '\"text\"'");
  }
  const Value value = with_json<Json>(memory_source(arguments[1]), "the value",
                                      [&](const Json& json) { return value_of(json, arena); });
  if (constexpr std::string_view kMetadata = "__metadata__."; path.starts_with(kMetadata)) {
    if (!value.is_string()) fail(Fault::usage, "safetensors metadata holds only strings");
    editor.checkpoint.metadata[path.substr(kMetadata.size())] = value.text();
    return;
  }
  editor.separate(path);
  Destinations found;
  found.search(editor.checkpoint.root(), path);
  if (found.slots.size() > 1) {
    fail(Fault::usage, "the path is ambiguous: {} values share it", found.slots.size());
  }
  if (found.slots.empty() && found.parent == nullptr) {
    fail(Fault::usage, "it matches nothing: no value has that path, and no dict could take it");
  }
  if (found.slots.empty()) return found.parent->add(arena, found.key, value);
  Value& slot = *found.slots.front();
  // JSON has no tuples, but `betas` should stay one.
  const bool stays_tuple = slot.is(Value::Kind::tuple) && value.object() != nullptr &&
                           value.object()->form == Object::Form::list;
  slot = stays_tuple ? arena.tuple(value.object()->items) : value;
}

void only_weights(Editor& editor, const Arguments& /*arguments*/) {
  Checkpoint& checkpoint = editor.checkpoint;
  if (editor.promoted) ckpt::select(checkpoint, editor.promoted->empty() ? "." : *editor.promoted);
  checkpoint.root() = *one_weight_set(checkpoint, editor.run).slot;
  const auto drop_others = [&](const WeightSet& set, std::vector<Keyed>& entries) {
    return std::erase_if(entries, [](const Keyed& entry) { return !entry.is_weight; }) > 0 ||
           is_module(*set.slot);
  };
  editor.change_keys(drop_others, [](const std::string& prefix) { return prefix; });
  editor.promoted.reset();
}

void promote_ema(Editor& editor, const Arguments& /*arguments*/) {
  std::vector<WeightSet> emas;
  std::vector<WeightSet> models;
  const std::vector<WeightSet> sets = find_weight_sets(editor.checkpoint.root());
  const bool has_ema_set = std::ranges::any_of(sets, keys::names_ema, &WeightSet::path);
  for (const WeightSet& set : sets) {
    WeightSet ema{set.path, set.slot};
    WeightSet model = ema;
    // Lightning modules and ema-pytorch keep theirs in the same dict, under a prefix.
    const bool has_ema_keys = (!has_ema_set || keys::names_ema(set.path)) &&
                              std::ranges::any_of(set.tensors, [](const Entry& entry) {
                                return keys::names_ema(entry.path.substr(0, entry.path.find('.')));
                              });
    for (const Entry& entry : set.tensors) {
      const bool is_ema = has_ema_keys ? keys::names_ema(entry.path.substr(0, entry.path.find('.')))
                                       : keys::names_ema(set.path);
      if (is_ema) ema.tensors.push_back(entry);
      if (!is_ema && !keys::names_ema(set.path)) model.tensors.push_back(entry);
    }
    if (!ema.tensors.empty()) emas.push_back(std::move(ema));
    if (!model.tensors.empty()) models.push_back(std::move(model));
  }
  if (emas.size() != 1) {
    fail(Fault::usage, "it needs one set of weights with `ema` in its name, and there are {}",
         emas.size());
  }
  if (models.empty() && fill_empty_model(editor, emas.front())) return;
  if (models.size() != 1) {
    fail(Fault::usage,
         "it needs one set of weights beside the EMA, and there are {}; --drop the others",
         models.size());
  }

  const auto pairs =
      match_averages(models.front().tensors, emas.front().tensors, editor.checkpoint.name());
  std::unordered_map<const Value*, const TensorNode*> average_of;
  std::vector<Entry> targets;
  for (const auto& [slot, average] : pairs) {
    if (slot->tensor()->special || average.tensor()->special) {
      fail(Fault::unsupported, "only dense tensors are promoted");
    }
    average_of[slot] = average.tensor();
    targets.push_back({"", 0, slot});
  }
  // An EMA of the parameters has only one name for each tied weight.
  for (const Entry& entry : models.front().tensors) {
    if (!average_of.contains(entry.slot) && !entry.node()->special) targets.push_back(entry);
  }
  replace_tensors(editor.checkpoint, targets, [&](const Entry& entry) {
    const auto average = average_of.find(entry.slot);
    return average == average_of.end() ? entry.node()->tensor : compacted(average->second->tensor);
  });
  editor.promoted = models.front().path;
  editor.moved_weights = true;
  editor.report.remarks.push_back({"promoted",
                                   models.front().path.empty() ? "." : models.front().path,
                                   fmt::format("{} of {} from the EMA", pairs.size(),
                                               counted(models.front().tensors.size(), "tensor"))});
}

void shrink(Editor& editor, const Arguments& /*arguments*/) {
  const std::uint64_t saved = shrink_views(editor.checkpoint.root());
  editor.report.remarks.push_back({"shrunk", ".", human_bytes(saved) + " that no tensor views"});
}

}  // namespace ckpt::edits
