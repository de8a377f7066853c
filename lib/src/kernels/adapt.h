#pragma once

#include <string>

#include "ckpt/tensor.h"

/// Floating-point weights recomputed for a model of another size. The arithmetic is float32, as
/// timm's is, and the result has the input's dtype. `label` names the tensor if that overflows.
namespace ckpt {

struct Grid {
  std::int64_t height = 0;
  std::int64_t width = 0;

  std::int64_t cells() const { return height * width; }
};

/// Resamples `[cells, channels]` with antialiased bicubic interpolation.
Tensor resampled(const Tensor& tokens, Grid from, Grid to, const std::string& label);

/// A convolution's weight for another number of input channels: summed for one, and otherwise
/// repeated and scaled so that the response keeps its size.
Tensor with_input_channels(const Tensor& weight, std::int64_t channels, const std::string& label);

/// The mean along `dim`, which stays with size 1. It is held in memory.
Tensor mean_along(const Tensor& tensor, std::size_t dim, const std::string& label);

}  // namespace ckpt
