#include "run/weight_sets.h"

#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt::train {

std::vector<WeightSet> weight_sets(const Checkpoint& checkpoint, bool of_ema) {
  std::vector<WeightSet> sets = find_weight_sets(checkpoint.root());
  std::erase_if(sets,
                [&](const WeightSet& set) {  // torch_ema and diffusers keep a list, without names.
                  return keys::names_ema(set.path) != of_ema ||
                         set.tensors.front().path.starts_with("shadow_params.");
                });
  return sets;
}

WeightSet preferred_weight_set(const Checkpoint& checkpoint, bool prefers_ema) {
  std::vector<WeightSet> sets = weight_sets(checkpoint, prefers_ema);
  return sets.size() == 1 ? std::move(sets.front()) : one_weight_set(checkpoint);
}

NamedTensors tensors_of(const WeightSet& set, const Checkpoint& checkpoint) {
  NamedTensors tensors;
  for (const Entry& entry : normalized(set.tensors, checkpoint.name())) {
    if (const auto& special = entry.node()->special) {
      fail(Fault::unsupported, "{}: {} is a {} tensor", checkpoint.name(), entry.path,
           name(special->layout));
    }
    tensors.emplace_back(entry.path, entry.node()->tensor);
  }
  return tensors;
}

}  // namespace ckpt::train
