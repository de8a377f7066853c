#include "ckpt/blend.h"

#include <algorithm>
#include <unordered_set>

#include "core/fail.h"
#include "ops/blending.h"
#include "ops/keys.h"
#include "ops/storages.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

bool holds_data(Value value) {
  bool found = false;
  for_each_data_slot(value, [&](const Value&) { found = true; });
  return found;
}

/// Moments belong to the weights that they were gathered on. A pickled scheduler holds them too.
void drop_optimizer_state(Checkpoint& checkpoint, BlendReport& report) {
  std::unordered_set<const Value*> weights;
  std::unordered_set<std::string> ways_to_weights;
  for (const WeightSet& set : find_weight_sets(checkpoint.root())) {
    for (const Entry& entry : set.tensors) weights.insert(entry.slot);
    keys::for_each_cut(set.path + ".", [&](std::string_view prefix, std::string_view) {
      ways_to_weights.emplace(prefix);
    });
  }
  std::unordered_set<const Value*> stale;
  walk(checkpoint.root(), [&](const Entry& entry) {
    const Value value = *entry.slot;
    if (weights.contains(entry.slot) || !value.is_compound()) return Walk::skip;
    if (entry.slot == &checkpoint.root() || ways_to_weights.contains(entry.path + ".")) {
      return Walk::enter;
    }
    if (is_module(value)) return Walk::skip;
    const std::string_view key = keys::last_segment(entry.path);
    const bool has_its_name =
        keys::has_word(key, {" optimizer", " optimiser", " optim ", " opt ", " schedul"});
    if (param_groups_of(value) == nullptr && !(has_its_name && holds_data(value))) {
      return Walk::enter;
    }
    stale.insert(entry.slot);
    report.remarks.push_back({"dropped", entry.path, "optimizer state does not fit a blend"});
    return Walk::skip;
  });
  if (!stale.empty()) remove_values(checkpoint, stale);
}

}  // namespace

BlendReport blend(Checkpoint& first, const std::vector<Checkpoint>& others,
                  const BlendOptions& options, const GraftOptions& keys, const RunOptions& run,
                  bool only_plans) {
  if (!keys.wrap.empty()) {
    fail(Fault::usage, "--wrap is for grafts; ckpt-edit --wrap nests a blend");
  }
  Blending blending(first, others, with_defaults(options, others.size() + 1), keys, run);
  for (const Checkpoint& other : others) first.borrow_from(other);
  const StorageUse use(first.root());
  if (options.method == BlendMethod::lora) {
    fold_adapters(blending);
  } else {
    blend_models(blending, only_plans);
  }
  if (!blending.report.refusal) {
    drop_optimizer_state(first, blending.report);
    use.trim_vacated(first.root());
  }
  return std::move(blending.report);
}

}  // namespace ckpt
