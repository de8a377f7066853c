#pragma once

#include <vector>

#include "ops/comparison.h"

namespace ckpt {

/// Finds what was renamed among the removed and added entries of `pairing`, and makes pairs of it.
/// Names and shapes prove the rename of a whole subtree; a single tensor must have kept its values.
std::vector<Change> pair_renamed(Pairing& pairing, const RunOptions& run);

}  // namespace ckpt
