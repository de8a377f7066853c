#pragma once

#include <cstdint>

#include "ckpt/run.h"
#include "kernels/blend_math.h"

namespace ckpt {

/// The cut that keeps the `keep` largest magnitudes among the finite float64 values of `source`,
/// and of equal ones the first. It reads them a few times, and holds at most one in 32.
Cut cut_for_largest(const SourcePtr& source, std::uint64_t keep, const RunOptions& run);

}  // namespace ckpt
