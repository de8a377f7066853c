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

CKPT_VECTORIZED void add_weighted(float* __restrict sums, const std::uint8_t* __restrict levels,
                                  std::size_t count, float weight) {
  for (std::size_t i = 0; i < count; ++i) sums[i] += weight * static_cast<float>(levels[i]);
}

CKPT_VECTORIZED void paint_row(const float* row, const Taps& across, const Rendering& rendering,
                               const Canvas& canvas, float* out) {
  const Colour gain{rendering.gain[0], rendering.gain[1], rendering.gain[2]};
  const Colour bias{rendering.bias[0], rendering.bias[1], rendering.bias[2]};
  const float* weight = across.weights.data();
  for (const std::size_t first : across.first) {
    const float* source = row + (first - across.begin) * Pixels::kBytes;
    Colour sum{};
    for (std::size_t i = 0; i < across.count; ++i) {
      sum += *weight++ * load<Colour>(source + i * Pixels::kBytes);
    }
    sum = sum < 0 ? 0 : sum;
    sum = sum > 255 ? 255 : sum;
    if (rendering.channels == 1) {
      *out = (0.299F * sum[0] + 0.587F * sum[1] + 0.114F * sum[2]) * gain[0] + bias[0];
    } else {
      sum = sum * gain + bias;
      for (int channel = 0; channel < 3; ++channel)
        out[channel * canvas.channel_step] = sum[channel];
    }
    out += canvas.x_step;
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
  std::vector<float> row((across.end - across.begin) * Pixels::kBytes);
  for (std::int64_t y = 0; y < canvas.height; ++y) {
    std::ranges::fill(row, 0);
    for (std::size_t i = 0; i < down.count; ++i) {
      add_weighted(row.data(), pixels.row(down.first[y] + i) + across.begin * Pixels::kBytes,
                   row.size(), down.weights[y * down.count + i]);
    }
    paint_row(row.data(), across, rendering, canvas, canvas.origin + y * canvas.y_step);
  }
}

}  // namespace ckpt::train
