#pragma once

#include "ckpt/tensor.h"

namespace ckpt {

/// The stored elements of a tensor in row-major order. Reads must cover whole elements.
SourcePtr strided_source(const Tensor& tensor);

}  // namespace ckpt
