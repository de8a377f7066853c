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

bool holds(Value value, const std::function<bool(Value)>& is_wanted) {
  bool found = false;
  for_each_slot(value, [&](const Value& inner) { found = found || is_wanted(inner); });
  return found;
}

bool is_optimizer(Value value) { return param_groups_of(value) != nullptr; }

/// Some frameworks wrap an optimizer's state in their own, and a pickled scheduler holds it too.
bool is_optimizer_state(std::string_view key, Value value) {
  if (is_optimizer(value)) return true;
  if (keys::has_word(key, {" optimizer", " optimiser", " optim "})) {
    return holds(value, [](Value inner) { return inner.tensor() != nullptr; });
  }
  return keys::has_word(key, {" schedul"}) && holds(value, is_optimizer);
}

/// Moments belong to the weights that they were gathered on. Other floating tensors beside the
/// weight sets stay, and the user is told.
void settle_the_rest(Checkpoint& checkpoint, BlendReport& report) {
  std::unordered_set<const Value*> weights;
  std::unordered_set<std::string> ways_to_weights;
  for (const WeightSet& set : find_weight_sets(checkpoint.root())) {
    for (const Entry& entry : set.tensors) weights.insert(entry.slot);
    keys::for_each_cut(set.path + ".", [&](std::string_view prefix, std::string_view) {
      ways_to_weights.emplace(prefix);
    });
  }
  std::unordered_set<const Value*> stale;
  std::vector<std::string> loose;
  walk(checkpoint.root(), [&](const Entry& entry) {
    const Value value = *entry.slot;
    if (weights.contains(entry.slot) || !value.is_compound()) return Walk::skip;
    if (entry.slot == &checkpoint.root() || ways_to_weights.contains(entry.path + ".")) {
      return Walk::enter;
    }
    const std::string_view key = keys::last_segment(entry.path);
    if (is_module(value) || keys::has_word(key, {" hyper parameters ", " hparams "}))
      return Walk::skip;
    if (is_optimizer_state(key, value)) {
      stale.insert(entry.slot);
      report.remarks.push_back({"dropped", entry.path, "optimizer state does not fit a blend"});
      return Walk::skip;
    }
    const TensorNode* node = entry.node();
    if (node == nullptr || !is_floating(node->tensor.dtype)) return Walk::enter;
    report.remarks.push_back({"kept", entry.path, "in no weight set"});
    // A plain scalar is a metric.
    if (!node->tensor.shape.empty() || !node->wrappers.empty()) loose.push_back(entry.path);
    return Walk::skip;
  });
  if (!stale.empty()) remove_values(checkpoint, stale);
  if (loose.empty()) return;
  report.warnings.push_back(
      fmt::format("{}{} is in no weight set, and keeps the first input's values", loose.front(),
                  loose.size() > 1 ? fmt::format(", like {} more,", loose.size() - 1) : ""));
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
    blending.succession.finish();
    settle_the_rest(first, blending.report);
    use.trim_vacated(first.root());
  }
  return std::move(blending.report);
}

}  // namespace ckpt
