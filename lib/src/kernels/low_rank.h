#pragma once

#include "ckpt/tensor.h"

namespace ckpt {

/// The product of a `[rows, rank]` and a `[rank, columns]` floating matrix, as a lazy float64
/// tensor. The factors are in memory only while it is being read.
Tensor low_rank_product(const Tensor& left, const Tensor& right);

}  // namespace ckpt
