#include "kernels/adapt.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>
#include <utility>

namespace ckpt {
namespace {

/// Float32 rows, each of which `compute` makes from a float32 input.
class RowSource final : public Source {
 public:
  using Compute = std::function<void(const Source& input, std::int64_t row, std::span<float> out)>;

  RowSource(SourcePtr input, std::int64_t rows, std::int64_t row_size, Compute compute)
      : Source(rows * row_size * sizeof(float)),
        input_(std::move(input)),
        row_size_(row_size),
        compute_(std::move(compute)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    std::vector<float> row(row_size_);
    const Bytes bytes = std::as_bytes(std::span(row));
    while (!out.empty()) {
      std::ranges::fill(row, 0.0F);
      compute_(*input_, static_cast<std::int64_t>(offset / bytes.size()), row);
      const Bytes wanted = bytes.subspan(offset % bytes.size());
      const std::size_t count = std::min(wanted.size(), out.size());
      std::copy_n(wanted.begin(), count, out.begin());
      out = out.subspan(count);
      offset += count;
    }
  }
  std::span<const SourcePtr> inputs() const override { return {&input_, 1}; }

 private:
  SourcePtr input_;
  std::size_t row_size_;
  Compute compute_;
};

Tensor computed(const Tensor& input, Shape shape, std::int64_t rows, const std::string& label,
                RowSource::Compute compute) {
  const auto count = static_cast<std::int64_t>(element_count(shape).value());
  if (count == 0) return zeros(input.dtype, shape);
  auto floats = std::make_shared<RowSource>(values(cast(input, DType::float32, label)), rows,
                                            count / rows, std::move(compute));
  return cast(Tensor::over(std::move(floats), DType::float32, std::move(shape)), input.dtype,
              label);
}

std::vector<float> read_floats(const Source& source, std::int64_t first, std::size_t count) {
  std::vector<float> floats(count);
  source.read(first * sizeof(float), std::as_writable_bytes(std::span(floats)));
  return floats;
}

struct Taps {
  std::int64_t first = 0;
  std::vector<float> weights;
};

/// The Catmull-Rom filter, widened when it shrinks, as `interpolate(antialias=True)` has it.
Taps taps_for(std::int64_t index, std::int64_t from, std::int64_t to) {
  const float scale = static_cast<float>(from) / static_cast<float>(to);
  const float widening = std::max(scale, 1.0F);
  const auto centre = static_cast<float>(scale * (static_cast<double>(index) + 0.5));
  Taps taps{std::max<std::int64_t>(std::lround(centre - 2 * widening), 0)};
  const std::int64_t end = std::min<std::int64_t>(std::lround(centre + 2 * widening), from);
  for (std::int64_t at = taps.first; at < end; ++at) {
    const float x = std::abs((static_cast<float>(at) - centre + 0.5F) / widening);
    taps.weights.push_back(x < 1   ? (1.5F * x - 2.5F) * x * x + 1
                           : x < 2 ? ((-0.5F * x + 2.5F) * x - 4) * x + 2
                                   : 0);
  }
  const float total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0F);
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

}  // namespace

Tensor resampled(const Tensor& tokens, Grid from, Grid to, const std::string& label) {
  const std::int64_t channels = tokens.shape[1];
  return computed(tokens, {to.cells(), channels}, to.cells(), label,
                  [=](const Source& input, std::int64_t cell, std::span<float> out) {
                    const Taps down = taps_for(cell / to.width, from.height, to.height);
                    const Taps across = taps_for(cell % to.width, from.width, to.width);
                    for (std::int64_t y = 0; y < std::ssize(down.weights); ++y) {
                      const std::vector<float> line = read_floats(
                          input, ((down.first + y) * from.width + across.first) * channels,
                          across.weights.size() * channels);
                      for (std::int64_t channel = 0; channel < channels; ++channel) {
                        float sum = 0;
                        for (std::int64_t x = 0; x < std::ssize(across.weights); ++x) {
                          sum += across.weights[x] * line[x * channels + channel];
                        }
                        out[channel] += down.weights[y] * sum;
                      }
                    }
                  });
}

Tensor with_input_channels(const Tensor& weight, std::int64_t channels, const std::string& label) {
  Shape shape = weight.shape;
  const std::int64_t before = std::exchange(shape[1], channels);
  const auto scale =
      static_cast<float>(static_cast<double>(before) / static_cast<double>(channels));
  return computed(weight, shape, shape[0], label,
                  [=](const Source& input, std::int64_t filter, std::span<float> out) {
                    const std::size_t size = out.size() / channels * before;
                    const std::vector<float> old =
                        read_floats(input, filter * static_cast<std::int64_t>(size), size);
                    if (channels == 1) {
                      for (std::size_t i = 0; i < size; ++i) out[i % out.size()] += old[i];
                    } else {
                      for (std::size_t i = 0; i < out.size(); ++i) out[i] = old[i % size] * scale;
                    }
                  });
}

Tensor mean_along(const Tensor& tensor, std::size_t dim, const std::string& label) {
  Shape shape = tensor.shape;
  const std::int64_t count = std::exchange(shape[dim], 1);
  const std::int64_t inner = row_major_strides(shape)[dim];
  // The mean is read once for each row that repeats it.
  struct Cache {
    std::once_flag once;
    std::vector<double> sums;
  };
  const auto cache = std::make_shared<Cache>();
  const auto rows = static_cast<std::int64_t>(element_count(shape).value()) / inner;
  return computed(
      tensor, shape, rows, label, [=](const Source& input, std::int64_t row, std::span<float> out) {
        std::call_once(cache->once, [&] {
          constexpr std::int64_t kPiece = 1 << 16;
          cache->sums.assign(rows * inner, 0);
          for (std::int64_t at = 0, total = rows * count * inner; at < total;) {
            for (const float value : read_floats(input, at, std::min(kPiece, total - at))) {
              cache->sums[at / (count * inner) * inner + at % inner] += value;
              ++at;
            }
          }
        });
        for (std::int64_t i = 0; i < inner; ++i) {
          out[i] = static_cast<float>(cache->sums[row * inner + i] / static_cast<double>(count));
        }
      });
}

}  // namespace ckpt
