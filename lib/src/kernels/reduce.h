#pragma once

#include "ckpt/measure.h"

/// Reductions over one block of elements, which must be aligned for their type.
namespace ckpt {

NonFinite count_non_finite(DType dtype, Bytes elements);

Statistics statistics_of(DType dtype, Bytes elements);

/// Only the number of elements whose bits differ.
std::uint64_t count_unequal(DType dtype, Bytes a, Bytes b);

Distance distance_of(DType dtype, Bytes a, Bytes b, const std::optional<Tolerance>& tolerance);

}  // namespace ckpt
