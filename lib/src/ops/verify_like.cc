#include "ops/verify_like.h"

#include <algorithm>
#include <unordered_set>

#include "ckpt/weights.h"
#include "core/fail.h"
#include "core/state_dict.h"
#include "ops/comparison.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

/// The modules that `_metadata` marks as version 2 or later. Only for these does BatchNorm insist
/// on its batch counter.
std::unordered_set<std::string> modules_with_counters(const WeightSet& set) {
  std::unordered_set<std::string> modules;
  Object* metadata = metadata_of(*set.slot);
  if (metadata == nullptr) return modules;
  for_each_child(Value(metadata), [&](Value module, const Value& facts) {
    const Value* version = facts.object() != nullptr ? facts.object()->find("version") : nullptr;
    if (version != nullptr && version->is(Value::Kind::integer) && version->integer() >= 2) {
      modules.insert(join_path(key_text(module), "num_batches_tracked"));
    }
  });
  return modules;
}

/// A state dict's keys include extra state. One that is given may also have strays, such as the
/// epoch.
std::vector<Entry> keys_of(const WeightSet& set, bool with_strays) {
  std::vector<Entry> entries = set.tensors;
  for_each_child(*set.slot, [&](Value key_value, Value& child) {
    std::string key = key_text(key_value);
    const bool counts = with_strays || key.find('.') != std::string::npos || key == "_extra_state";
    if (counts && child.tensor() == nullptr && !is_module(child) && list_tensors(child).empty()) {
      entries.push_back({std::move(key), 0, &child});
    }
  });
  return entries;
}

std::string_view layout_of(const TensorNode& node) {
  const bool is_dense = !node.special || node.special->layout == Special::Layout::meta ||
                        node.special->layout == Special::Layout::wrapper;
  return is_dense ? "dense" : name(node.special->layout);
}

bool differ_only_by_wrappers(const Pairing& pairing) {
  std::unordered_set<std::string> wanted;
  for (const Entry* entry : pairing.removed) wanted.insert(normalized_key(entry->path));
  return !wanted.empty() && std::ranges::any_of(pairing.added, [&](const Entry* entry) {
    return wanted.contains(normalized_key(entry->path));
  });
}

}  // namespace

std::vector<Finding> check_like(const Checkpoint& checkpoint, const Checkpoint& model,
                                const RunOptions& run) {
  const WeightSet given = one_weight_set(checkpoint, run);
  const WeightSet wanted = one_weight_set(model, run, Sameness::layout);
  const std::vector<Entry> wanted_keys = keys_of(wanted, false);
  const std::vector<Entry> given_keys = keys_of(given, true);
  const Pairing pairing = pair_by_path(wanted_keys, given_keys);
  const std::unordered_set<std::string> counters = modules_with_counters(given);
  std::vector<Finding> findings;
  const auto add = [&](std::string kind, const Entry& entry, std::string detail) {
    findings.push_back(
        {Finding::Severity::failure, std::move(kind), entry.path, std::move(detail)});
  };
  for (const Entry* entry : pairing.removed) {
    if (keys::is_batch_counter(entry->path) && !counters.contains(entry->path)) continue;
    add("missing", *entry, fmt::format("{} has {}", model.name(), describe(*entry->slot)));
  }
  for (const Entry* entry : pairing.added) {
    add("unexpected", *entry, fmt::format("{} has no such key", model.name()));
  }
  for (const auto& [ours, theirs] : pairing.pairs) {
    if (ours->node() == nullptr) continue;
    if (theirs->node() == nullptr || layout_of(*theirs->node()) != layout_of(*ours->node())) {
      add("misshapen", *theirs,
          fmt::format("{} has a {} tensor there", model.name(), layout_of(*ours->node())));
      continue;
    }
    const Shape& want = ours->node()->tensor.shape;
    const Shape& have = theirs->node()->tensor.shape;
    // PyTorch still takes a scalar in its pre-0.4 shape.
    if (want != have && !(want.empty() && have == Shape{1})) {
      add("misshapen", *theirs,
          fmt::format("{}, but {} has {}", to_string(have), model.name(), to_string(want)));
    } else if (theirs->node()->special &&
               theirs->node()->special->layout == Special::Layout::meta) {
      add("missing", *theirs, "a meta tensor has no data to load");
    }
  }
  if (differ_only_by_wrappers(pairing)) {
    findings.push_back({Finding::Severity::note, "prefix", "",
                        "some keys differ only by a wrapper's prefix, such as module."});
  }
  return findings;
}

}  // namespace ckpt
