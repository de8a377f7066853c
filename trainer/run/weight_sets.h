#pragma once

#include <vector>

#include "ckpt/weights.h"
#include "fingerprint.h"

/// Choosing the weights to train from.
namespace ckpt::train {

/// Those whose paths name an EMA, or the others.
std::vector<WeightSet> weight_sets(const Checkpoint& checkpoint, bool of_ema);

/// That of the EMA or the other one, where there are both. Otherwise `one_weight_set`.
WeightSet preferred_weight_set(const Checkpoint& checkpoint, bool prefers_ema);

/// A set's tensors under their normalized keys.
NamedTensors tensors_of(const WeightSet& set, const Checkpoint& checkpoint);

}  // namespace ckpt::train
