#pragma once

#include <string>
#include <vector>

#include "ckpt/tensor.h"
#include "kernels/blend_math.h"

namespace ckpt {

/// `formula` of tensors of one shape, which are all real or all complex, as a lazy, row-major
/// tensor of `dtype`. Reading it throws a refusal that names `label` if a value would overflow.
Tensor blended(Formula formula, const std::vector<Tensor>& operands, DType dtype,
               std::string label);

}  // namespace ckpt
