#include "images/resample.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/bytes.h"
#include "kernels/vectorize.h"

namespace ckpt::train {
namespace {

using Colour = float __attribute__((vector_size(Pixels::kBytes * sizeof(float))));

double filter_at(double distance, bool is_bicubic) {
  if (!is_bicubic) return std::max(0.0, 1 - distance);
  // Catmull-Rom
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 : 0;
}

/// Along one axis, the weights of the `count` source pixels that make each target pixel.
struct Taps {
  Taps(double start, double length, std::size_t available, std::int64_t targets, bool is_bicubic)
      : begin(std::min(static_cast<std::size_t>(start), available - 1)),
        end(std::clamp(static_cast<std::size_t>(std::ceil(start + length)), begin + 1, available)) {
    const double step = length / static_cast<double>(targets);
    const double stretch = std::max(1.0, step);
    const double reach = stretch * (is_bicubic ? 2 : 1);
    count = std::min(static_cast<std::size_t>(std::ceil(2 * reach)), end - begin);
    weights.resize(targets * count);
    for (std::int64_t target = 0; target < targets; ++target) {
      const double centre = start + (static_cast<double>(target) + 0.5) * step;
      const auto nearest = static_cast<std::size_t>(std::max(0.0, centre - reach + 0.5));
      first.push_back(std::clamp(nearest, begin, end - count));
      float* own = &weights[target * count];
      double sum = 0;
      for (std::size_t i = 0; i < count; ++i) {
        const double distance = std::abs(static_cast<double>(first.back() + i) + 0.5 - centre);
        sum += own[i] = static_cast<float>(filter_at(distance / stretch, is_bicubic));
      }
      for (std::size_t i = 0; i < count; ++i) own[i] = static_cast<float>(own[i] / sum);
    }
  }

  std::size_t begin;
  std::size_t end;
  std::size_t count;
  std::vector<std::size_t> first;
  std::vector<float> weights;
};

float whole_level(float level) {
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): what is negative becomes 0 anyway.
  return static_cast<float>(std::clamp(static_cast<int>(level + 0.5F), 0, 255));
}

/// `Count` is `across.count`, or 0 for any.
template <std::size_t Count>
void blend_across(const float* __restrict levels, const Taps& across, float* __restrict out) {
  const std::size_t count = Count != 0 ? Count : across.count;
  const float* weight = across.weights.data();
  for (const std::size_t first : across.first) {
    const float* source = levels + (first - across.begin) * Pixels::kBytes;
    Colour sum = *weight++ * load<Colour>(source);
    for (std::size_t i = 1; i < count; ++i) {
      sum += *weight++ * load<Colour>(source + i * Pixels::kBytes);
    }
    store(out, sum);
    out += Pixels::kBytes;
  }
}

/// One row at the target's width, as three planes. `scratch` has room for it at both widths.
CKPT_VECTORIZED void resize_row(const std::uint8_t* __restrict row, const Taps& across,
                                float* __restrict scratch, float* __restrict planes) {
  const std::size_t bytes = (across.end - across.begin) * Pixels::kBytes;
  std::copy_n(row + across.begin * Pixels::kBytes, bytes, scratch);
  float* blended = scratch + bytes;
  switch (across.count) {
    case 2: blend_across<2>(scratch, across, blended); break;
    case 3: blend_across<3>(scratch, across, blended); break;
    case 4: blend_across<4>(scratch, across, blended); break;
    default: blend_across<0>(scratch, across, blended);
  }
  const std::size_t width = across.first.size();
  for (std::size_t x = 0; x < width; ++x) {
    for (std::size_t channel = 0; channel < 3; ++channel) {
      planes[channel * width + x] = whole_level(blended[x * Pixels::kBytes + channel]);
    }
  }
}

CKPT_VECTORIZED void add_weighted(float* __restrict sums, const float* __restrict levels,
                                  std::size_t count, float weight) {
  for (std::size_t i = 0; i < count; ++i) sums[i] += weight * levels[i];
}

CKPT_VECTORIZED void paint_row(float* __restrict planes, const Rendering& rendering,
                               const Canvas& canvas, float* out) {
  const std::int64_t width = canvas.width;
  for (std::int64_t x = 0; rendering.channels == 1 && x < width; ++x) {
    planes[x] = 0.299F * planes[x] + 0.587F * planes[width + x] + 0.114F * planes[2 * width + x];
  }
  for (std::int64_t channel = 0; channel < rendering.channels; ++channel) {
    const float gain = rendering.gain[channel];
    const float bias = rendering.bias[channel];
    const auto paint = [&](std::ptrdiff_t step) {
      for (std::int64_t x = 0; x < width; ++x) out[x * step] = whole_level(planes[x]) * gain + bias;
    };
    // Only a step that is known is vectorised.
    canvas.x_step == 1 ? paint(1) : canvas.x_step == -1 ? paint(-1) : paint(canvas.x_step);
    planes += width;
    out += canvas.channel_step;
  }
}

/// A grey model takes the mean of three numbers, and a colour model repeats one.
double for_channel(const std::vector<double>& values, std::size_t channel, std::int64_t channels) {
  if (values.size() == 1) return values[0];
  return channels == 1 ? (values[0] + values[1] + values[2]) / 3 : values[channel];
}

}  // namespace

Rendering::Rendering(const ImageConfig& config, std::int64_t channels)
    : channels(channels), is_bicubic(config.interpolation == "bicubic") {
  for (std::size_t channel = 0; channel < gain.size(); ++channel) {
    const double deviation = for_channel(config.std, channel, channels);
    gain[channel] = static_cast<float>(1 / (255 * deviation));
    bias[channel] = static_cast<float>(-for_channel(config.mean, channel, channels) / deviation);
  }
}

Canvas Canvas::mirrored() const {
  return {origin + (width - 1) * x_step, width, height, -x_step, y_step, channel_step};
}

void resample(const Pixels& pixels, const Rendering& rendering, const Canvas& canvas) {
  const Region& region = pixels.wanted;
  const Taps across(region.x, region.width, pixels.width, canvas.width, rendering.is_bicubic);
  const Taps down(region.y, region.height, pixels.height, canvas.height, rendering.is_bicubic);
  std::vector<float> scratch((across.end - across.begin + canvas.width) * Pixels::kBytes);
  std::vector<float> sums(3 * canvas.width);
  std::vector<float> recent_rows(down.count * sums.size());
  std::size_t next_row = 0;
  for (std::int64_t y = 0; y < canvas.height; ++y) {
    std::ranges::fill(sums, 0);
    for (std::size_t i = 0; i < down.count; ++i) {
      const std::size_t row = down.first[y] + i;
      float* resized = &recent_rows[row % down.count * sums.size()];
      if (row >= next_row) resize_row(pixels.row(row), across, scratch.data(), resized);
      next_row = std::max(next_row, row + 1);
      add_weighted(sums.data(), resized, sums.size(), down.weights[y * down.count + i]);
    }
    paint_row(sums.data(), rendering, canvas, canvas.origin + y * canvas.y_step);
  }
}

}  // namespace ckpt::train
