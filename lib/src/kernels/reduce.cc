#include "kernels/reduce.h"

#include <array>

#include "core/bytes.h"
#include "kernels/convert.h"
#include "kernels/numbers.h"
#include "kernels/vectorize.h"

// Each reduction has a fast loop that assumes finite values. A sum that is not finite shows that
// they were not, and the tile is done again with care.

namespace ckpt {
namespace {

constexpr std::size_t kTile = 2048;

/// Presents elements as floats or doubles, a tile at a time, copying only if it must.
template <typename Wide>
class Tiles {
 public:
  Tiles(DType dtype, Bytes elements)
      : dtype_(component(dtype)), width_(width(dtype_)), elements_(elements) {}

  /// Empty at the end.
  std::span<const Wide> next() {
    const std::size_t count = std::min(kTile, elements_.size() / width_);
    const std::byte* data = elements_.data();
    elements_ = elements_.subspan(count * width_);
    if (is_floating(dtype_) && width_ == sizeof(Wide)) {
      return {reinterpret_cast<const Wide*>(data), count};
    }
    decode(dtype_, data, std::span(decoded_).first(count));
    return {decoded_.data(), count};
  }

 private:
  DType dtype_;
  std::size_t width_;
  Bytes elements_;
  alignas(64) std::array<Wide, kTile> decoded_;
};

template <typename Wide>
Moments moments_of(std::span<const Wide> tile) {
  if (tile.empty()) return {};
  const Wide* x = tile.data();
  // Summing distances from a member avoids cancellation when the mean dwarfs the spread.
  const double origin = x[0];
  Wide low = x[0];
  Wide high = x[0];
  double sum = 0;
  double squares = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : sum, squares)
  for (std::size_t i = 0; i < tile.size(); ++i) {
    low = x[i] < low ? x[i] : low;
    high = x[i] > high ? x[i] : high;
    const double distance = x[i] - origin;
    sum += distance;
    squares += distance * distance;
  }
  const double shift = sum / static_cast<double>(tile.size());
  return {tile.size(), low, high, origin + shift, std::max(squares - sum * shift, 0.0)};
}

template <typename Wide>
Statistics statistics_as(DType dtype, Bytes elements) {
  Statistics all;
  Tiles<Wide> tiles(dtype, elements);
  for (auto tile = tiles.next(); !tile.empty(); tile = tiles.next()) {
    Moments moments = moments_of(tile);
    if (!std::isfinite(moments.mean)) {
      std::array<Wide, kTile> finite;
      std::size_t count = 0;
      for (const Wide value : tile) {
        all.non_finite.nans += std::isnan(value) ? 1 : 0;
        all.non_finite.infs += std::isinf(value) ? 1 : 0;
        if (std::isfinite(value)) finite[count++] = value;
      }
      moments = moments_of<Wide>({finite.data(), count});
    }
    all.finite.add(moments);
  }
  return all;
}

/// Counts as `Tolerance` says. `lanes` is 2 for complex numbers.
template <typename Wide>
Distance careful_distance(std::span<const Wide> a, std::span<const Wide> b, std::size_t lanes,
                          Tolerance tolerance) {
  Distance all;
  for (std::size_t first = 0; first < a.size(); first += lanes) {
    double gap = 0;
    double size = 0;
    for (std::size_t i = first; i < first + lanes; ++i) {
      const double x = a[i];
      const double y = b[i];
      if (std::isfinite(x) && std::isfinite(y)) {
        gap = i == first ? std::abs(y - x) : std::hypot(gap, y - x);
        size = i == first ? std::abs(y) : std::hypot(size, y);
        all.add({0, 0, x * x, y * y, x * y, (y - x) * (y - x)});
      } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
        gap = HUGE_VAL;
      }
    }
    all.max_abs = std::max(all.max_abs, gap);
    all.count += gap == HUGE_VAL || gap > tolerance.absolute + tolerance.relative * size ? 1 : 0;
  }
  return all;
}

template <typename Wide>
Distance finite_distance(std::span<const Wide> tile_a, std::span<const Wide> tile_b) {
  const Wide* a = tile_a.data();
  const Wide* b = tile_b.data();
  double largest = 0;
  double aa = 0;
  double bb = 0;
  double ab = 0;
  double dd = 0;
#pragma omp simd reduction(max : largest) reduction(+ : aa, bb, ab, dd)
  for (std::size_t i = 0; i < tile_a.size(); ++i) {
    const double x = a[i];
    const double y = b[i];
    const double gap = std::abs(y - x);
    largest = gap > largest ? gap : largest;
    aa += x * x;
    bb += y * y;
    ab += x * y;
    dd += gap * gap;
  }
  return {0, largest, aa, bb, ab, dd};
}

template <typename Wide>
Distance distance_to_itself(std::span<const Wide> tile) {
  const Wide* a = tile.data();
  double aa = 0;
#pragma omp simd reduction(+ : aa) simdlen(32)
  for (std::size_t i = 0; i < tile.size(); ++i) aa += static_cast<double>(a[i]) * a[i];
  return {0, 0, aa, aa, aa, 0};
}

template <typename Wide>
std::uint64_t count_beyond(std::span<const Wide> tile_a, std::span<const Wide> tile_b,
                           Tolerance tolerance) {
  const Wide* a = tile_a.data();
  const Wide* b = tile_b.data();
  std::uint64_t count = 0;
#pragma omp simd reduction(+ : count)
  for (std::size_t i = 0; i < tile_a.size(); ++i) {
    const double y = b[i];
    count += std::abs(y - a[i]) > tolerance.absolute + tolerance.relative * std::abs(y) ? 1 : 0;
  }
  return count;
}

template <typename Wide>
Distance distance_as(DType dtype, Bytes a, Bytes b, bool same,
                     const std::optional<Tolerance>& tolerance) {
  Distance all;
  Tiles<Wide> tiles_a(dtype, a);
  Tiles<Wide> tiles_b(dtype, b);
  const std::size_t lanes = is_complex(dtype) ? 2 : 1;
  for (auto x = tiles_a.next(); !x.empty(); x = tiles_a.next()) {
    const auto y = same ? x : tiles_b.next();
    Distance tile = same ? distance_to_itself(x) : finite_distance(x, y);
    if (!std::isfinite(tile.sum_aa + tile.sum_bb) || (lanes == 2 && !same)) {
      tile = careful_distance(x, y, lanes, tolerance.value_or(Tolerance()));
    } else if (tolerance && tile.max_abs > tolerance->absolute) {
      tile.count = count_beyond(x, y, *tolerance);
    }
    all.add(tile);
  }
  return all;
}

}  // namespace

CKPT_VECTORIZED NonFinite count_non_finite(DType dtype, Bytes elements) {
  if (!is_floating(component(dtype))) return {};
  return numbers::with_codec(
      dtype, [data = elements.data(), size = elements.size()]<typename Codec>(Codec) {
        using Bits = typename Codec::Bits;
        using Number = typename Codec::Number;
        std::uint32_t odd = 0;
        std::uint32_t nans = 0;
        if constexpr (std::is_floating_point_v<Number>) {
          const auto at = [data](std::size_t i) {
            return Codec::decode(load<Bits>(data + i * sizeof(Bits)));
          };
#pragma omp simd reduction(+ : odd)
          for (std::size_t i = 0; i < size / sizeof(Bits); ++i) {
            if constexpr (requires { Codec::is_finite(Bits()); }) {
              odd += Codec::is_finite(load<Bits>(data + i * sizeof(Bits))) ? 0 : 1;
            } else {
              odd += std::abs(at(i)) <= std::numeric_limits<Number>::max() ? 0 : 1;
            }
          }
          if (odd == 0) return NonFinite();
#pragma omp simd reduction(+ : nans)
          for (std::size_t i = 0; i < size / sizeof(Bits); ++i) nans += std::isnan(at(i)) ? 1 : 0;
        }
        return NonFinite{nans, odd - nans};
      });
}

CKPT_VECTORIZED Statistics statistics_of(DType dtype, Bytes elements) {
  if (!is_number(dtype)) return {};
  return fits_float(dtype) ? statistics_as<float>(dtype, elements)
                           : statistics_as<double>(dtype, elements);
}

CKPT_VECTORIZED std::uint64_t count_unequal(DType dtype, Bytes a, Bytes b) {
  if (std::memcmp(a.data(), b.data(), a.size()) == 0) return 0;
  return numbers::with_word(
      width(dtype), [x = a.data(), y = b.data(), size = a.size()]<typename Word>(Word) {
        std::uint32_t count = 0;
        for (std::size_t i = 0; i < size / sizeof(Word); ++i) {
          count += load<Word>(x + i * sizeof(Word)) != load<Word>(y + i * sizeof(Word)) ? 1 : 0;
        }
        return count;
      });
}

CKPT_VECTORIZED Distance distance_of(DType dtype, Bytes a, Bytes b,
                                     const std::optional<Tolerance>& tolerance) {
  const std::uint64_t unequal = count_unequal(dtype, a, b);
  if (!is_number(dtype)) return {unequal};
  Distance distance = fits_float(dtype) ? distance_as<float>(dtype, a, b, unequal == 0, tolerance)
                                        : distance_as<double>(dtype, a, b, unequal == 0, tolerance);
  // Doubles cannot tell all 64-bit integers apart, but their bits can.
  const bool is_exact = !tolerance || (!is_floating(component(dtype)) && tolerance->relative == 0 &&
                                       tolerance->absolute < 1);
  if (is_exact) distance.count = unequal;
  if (unequal > 0 && width(dtype) == 8 && !is_floating(component(dtype))) {
    distance.max_abs = std::max(distance.max_abs, 1.0);
  }
  return distance;
}

void NonFinite::add(const NonFinite& other) {
  nans += other.nans;
  infs += other.infs;
}

void Moments::add(const Moments& other) {
  if (other.count == 0) return;
  const double weight = static_cast<double>(other.count) / static_cast<double>(count + other.count);
  const double step = other.mean - mean;
  scatter += other.scatter + static_cast<double>(count) * weight * step * step;
  mean += step * weight;
  count += other.count;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

double Moments::deviation() const {
  return count < 2 ? NAN : std::sqrt(scatter / static_cast<double>(count - 1));
}

void Distance::add(const Distance& other) {
  count += other.count;
  max_abs = std::max(max_abs, other.max_abs);
  sum_aa += other.sum_aa;
  sum_bb += other.sum_bb;
  sum_ab += other.sum_ab;
  sum_dd += other.sum_dd;
}

double Distance::relative_l2() const { return sum_dd == 0 ? 0 : std::sqrt(sum_dd / sum_aa); }

double Distance::cosine() const {
  if (sum_aa == 0 || sum_bb == 0) return NAN;
  return std::clamp(sum_ab / (std::sqrt(sum_aa) * std::sqrt(sum_bb)), -1.0, 1.0);
}

}  // namespace ckpt
