#include "ops/verify_graft.h"

#include <algorithm>

#include "ckpt/recipe.h"
#include "ckpt/text.h"
#include "ckpt/weights.h"
#include "core/fail.h"

namespace ckpt {
namespace {

GraftOptions overridden(GraftOptions recorded, const GraftOptions& given) {
  for (const auto list : {&GraftOptions::strip, &GraftOptions::into, &GraftOptions::include,
                          &GraftOptions::exclude, &GraftOptions::leave, &GraftOptions::only}) {
    if (!(given.*list).empty()) recorded.*list = given.*list;
  }
  if (!given.wrap.empty()) recorded.wrap = given.wrap;
  recorded.cast |= given.cast;
  return recorded;
}

std::string describe(const Change& change) {
  if (change.kind == Change::Kind::removed) return "absent; should be " + change.before;
  if (change.kind == Change::Kind::added) return change.after + "; should be absent";
  if (!change.before.empty()) return fmt::format("{}; should be {}", change.after, change.before);
  return fmt::format("{} of {} elements differ", change.distance->count, change.total);
}

}  // namespace

GraftProof::GraftProof(const Checkpoint& checkpoint, std::vector<Checkpoint> inputs,
                       const VerifyOptions& options)
    : accepts_gaps_(options.graft.partial),
      accepts_twins_(!options.graft.only.empty() || !options.graft.into.empty()) {
  const Recipe recipe = recipe_of(checkpoint).value_or(Recipe());
  const bool has_same_inputs = recipe.inputs.size() == inputs.size();
  for (std::size_t i = 0; has_same_inputs && i < inputs.size(); ++i) {
    const std::string& selection = recipe.inputs[i].selection;
    const bool is_same_file =
        std::filesystem::path(inputs[i].origin.file).filename() == recipe.inputs[i].name;
    if (is_same_file && inputs[i].origin.selection.empty()) select(inputs[i], selection);
  }
  expected_ = std::move(inputs.front());
  inputs.erase(inputs.begin());

  const GraftOptions graft = overridden(recipe.options, options.graft);
  std::unordered_set<const TensorNode*> before;
  for_each_data_slot(expected_.root(), [&](const Value& slot) { before.insert(slot.tensor()); });
  if (const std::optional<BlendOptions>& blend = options.blend ? options.blend : recipe.blend) {
    if (!options.blend && !has_same_inputs) {
      fail(Fault::refused, "{}: it was blended from {}, not {}", checkpoint.name(),
           counted(recipe.inputs.size(), "input"), inputs.size() + 1);
    }
    blend_again(inputs, *blend, graft, options.run);
  } else {
    if (inputs.empty()) fail(Fault::usage, "proving a graft takes both --base and --donor");
    const bool is_restated = accepts_twins_ || !options.graft.strip.empty();
    plan_ =
        plan_graft(expected_, inputs, graft, options.run,
                   has_same_inputs && !is_restated ? recipe.placements : std::vector<Placement>());
    apply_graft(expected_, inputs, plan_, graft);
  }
  follow_reshaping(checkpoint, options.run);
  expected_values_ = list_values(expected_.root());
  for (const Entry& entry : expected_values_) {
    if (entry.node() != nullptr && !before.contains(entry.node())) grafted_.insert(entry.node());
  }
}

void GraftProof::blend_again(const std::vector<Checkpoint>& others, const BlendOptions& options,
                             GraftOptions keys, const RunOptions& run) {
  keys.partial = true;
  BlendReport report = blend(expected_, others, options, keys, run);
  if (report.refusal) throw Error(*report.refusal);
  method_ = options.method;
  blend_remarks_ = std::move(report.remarks);
}

/// A merge may flatten its output or wrap it, and verify may be asked about a part of it.
void GraftProof::follow_reshaping(const Checkpoint& checkpoint, const RunOptions& run) {
  if (checkpoint.origin.format == Format::safetensors) keep_one_weight_set(expected_, run);
  const std::string& selection = checkpoint.origin.selection;
  if (!selection.empty() && selection != expected_.origin.selection) {
    const std::vector<Entry> values = list_values(expected_.root());
    if (std::ranges::any_of(values, [&](const Entry& entry) {
          return (entry.path + ".").starts_with(selection + ".");
        })) {
      select(expected_, selection);
    }
  }
  const auto is_flat = [](Value root) {
    bool has_tensor = false;
    for_each_child(root,
                   [&](Value, const Value& child) { has_tensor |= child.tensor() != nullptr; });
    return has_tensor;
  };
  if (!is_flat(expected_.root()) || is_flat(checkpoint.root())) return;
  const std::vector<WeightSet> sets = find_weight_sets(checkpoint.root());
  if (sets.size() == 1 && (sets.front().path == "model" || sets.front().path == "state_dict")) {
    wrap(expected_, sets.front().path);
  }
}

void GraftProof::compare(Value& root, const std::vector<Entry>& values,
                         Comparison& comparison) const {
  comparison.compare_modules(expected_.root(), root);
  const Pairing pairing = pair_by_path(expected_values_, values);
  for (const Entry* entry : pairing.removed) {
    comparison.note({Change::Kind::removed, entry->path, describe(*entry->slot)});
  }
  for (const Entry* entry : pairing.added) {
    comparison.note({Change::Kind::added, entry->path, "", describe(*entry->slot)});
    if (entry->node() != nullptr) comparison.read_only(entry->path, *entry->node());
  }
  for (const auto& [expected, actual] : pairing.pairs) {
    comparison.compare(actual->path, *expected->slot, *actual->slot);
  }
}

void GraftProof::judge(const std::vector<Change>& changes,
                       const std::unordered_set<std::string>& damaged, VerifyReport& report) const {
  using Severity = Finding::Severity;
  GraftCounts& counts = report.graft.emplace();
  std::unordered_set<std::string_view> from_donor;
  for (const Entry& entry : expected_values_) {
    if (grafted_.contains(entry.node())) from_donor.insert(entry.path);
  }
  if (from_donor.empty()) {
    report.findings.push_back({Severity::failure, "mapping", "", "no donor tensor belongs in it"});
  }
  for (const std::string& conflict : plan_.conflicts) {
    report.findings.push_back({Severity::failure, "mapping", "", conflict});
  }
  for (const std::string& path : damaged) counts.value_mismatched += from_donor.erase(path);
  for (const Change& change : changes) {
    if (damaged.contains(change.path)) continue;
    const auto add = [&](std::size_t& count, const char* kind) {
      ++count;
      report.findings.push_back({Severity::failure, kind, change.path, describe(change)});
    };
    if (from_donor.erase(change.path) == 0) {
      add(counts.changed_elsewhere, "changed-elsewhere");
    } else if (change.kind == Change::Kind::removed) {
      add(counts.missing, "missing");
    } else if (change.kind == Change::Kind::shape) {
      add(counts.shape_mismatched, "shape-mismatch");
    } else {
      add(counts.value_mismatched, "value-mismatch");
    }
  }
  counts.matched = from_donor.size();

  for (const GraftPlan::Gap& gap : plan_.gaps) {
    ++(gap.kind == GraftPlan::Gap::Kind::shape ? counts.shape_mismatched : counts.missing);
    report.findings.push_back({accepts_gaps_ ? Severity::note : Severity::warning, "gap", gap.name,
                               fmt::format("{}: {}", name(gap.kind), gap.detail)});
  }
  report.blend = method_;
  for (const Remark& remark : blend_remarks_) {
    if (remark.kind != "gap") continue;
    ++counts.missing;
    report.findings.push_back(
        {accepts_gaps_ ? Severity::note : Severity::warning, "gap", remark.subject, remark.detail});
  }
  if (accepts_twins_) return;
  for (const std::string& twin : plan_.twins) {
    report.findings.push_back(
        {Severity::warning, "twin", twin,
         "the donor fits here too, but it is untouched; if that is meant, say --only or --into"});
  }
}

}  // namespace ckpt
