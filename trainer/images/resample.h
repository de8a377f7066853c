#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "config/config.h"
#include "images/decoder.h"

namespace ckpt::train {

/// How pixels become a model's input.
struct Rendering {
  /// `channels` is 3, or 1 for grey.
  Rendering(const ImageConfig& config, std::int64_t channels);

  std::int64_t channels;
  bool is_bicubic;
  /// An input is a level from 0 to 255, times `gain`, plus `bias`.
  std::array<float, 3> gain{};
  std::array<float, 3> bias{};
};

/// Where an image goes. Steps are in floats, and may be negative.
struct Canvas {
  float* origin = nullptr;
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::ptrdiff_t x_step = 1;
  std::ptrdiff_t y_step = 0;
  std::ptrdiff_t channel_step = 0;

  Canvas mirrored() const;
  Canvas transposed() const { return {origin, height, width, y_step, x_step, channel_step}; }
};

/// Fills `canvas` from the wanted region as Pillow would: with its antialiasing filters, first
/// across and then down, and rounding to whole levels after each. Some models feel that rounding.
void resample(const Pixels& pixels, const Rendering& rendering, const Canvas& canvas);

}  // namespace ckpt::train
