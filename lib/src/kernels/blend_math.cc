#include "kernels/blend_math.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/convert.h"
#include "kernels/vectorize.h"

namespace ckpt {
namespace {

/// Loops run over whole tiles, several of which fit in the L1 cache.
constexpr std::size_t kTile = 512;
struct alignas(64) Tile : std::array<double, kTile> {};

/// The part of the operands that one tile covers.
struct Window {
  std::span<const Operand> operands;
  std::size_t at = 0;
  std::size_t count = 0;

  void load(std::size_t operand, Tile& tile) const {
    const auto [dtype, values] = operands[operand];
    decode(dtype, values + at * width(dtype), std::span(tile.data(), count));
    std::fill(tile.begin() + count, tile.end(), 0.0);
  }
};

bool is_finite(double value) { return std::abs(value) <= std::numeric_limits<double>::max(); }

CKPT_VECTORIZED void sum(const Formula& formula, const Window& window, Tile& result) {
  Tile x;
  for (std::size_t operand = 0; operand < formula.terms.size(); ++operand) {
    const double weight = formula.terms[operand].weight;
    window.load(operand, x);
    if (operand == 0) {
      for (std::size_t i = 0; i < kTile; ++i) result[i] = weight * x[i];
    } else {
      for (std::size_t i = 0; i < kTile; ++i) result[i] += weight * x[i];
    }
  }
  const double divisor = formula.divisor;
  if (divisor == 1) return;
  for (double& value : result) value /= divisor;
}

/// SplitMix64's output for each index: a draw depends on nothing but its stream and its place.
CKPT_VECTORIZED void drop_at_random(Tile& changes, std::uint64_t stream, std::uint64_t index,
                                    double density) {
  constexpr std::uint64_t kStep = 0x9E3779B97F4A7C15;
  const auto bound = static_cast<std::int64_t>(density * 0x1p53);

  std::uint64_t state = stream + index * kStep;
  for (double& change : changes) {
    std::uint64_t z = state += kStep;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    change *= static_cast<std::int64_t>((z ^ z >> 31) >> 11) < bound ? 1.0 : 0.0;
  }
}

/// Multiplying by zero leaves a trace of what is not finite.
CKPT_VECTORIZED void trim(Tile& changes, Cut cut, std::uint64_t index) {
  const std::int64_t last = cut.last - static_cast<std::int64_t>(index);
  const double above = std::nextafter(cut.least, HUGE_VAL);
  for (std::int64_t i = 0; i < std::ssize(changes); ++i) {
    changes[i] *= std::abs(changes[i]) >= (i <= last ? cut.least : above) ? 1.0 : 0.0;
  }
}

/// The changes of each sign, and their weights.
struct Ballot {
  Tile up;
  Tile down;
  Tile up_weight;
  Tile down_weight;
};

CKPT_VECTORIZED void vote(Ballot& ballot, const Tile& changes, double weight) {
  const auto size = std::bit_cast<std::uint64_t>(std::abs(weight));
  // With masks, since the compiler turns a choice between adding and not adding into a branch.
  const auto masked = [](std::uint64_t bits, bool keeps) {
    return std::bit_cast<double>(bits & (0 - static_cast<std::uint64_t>(keeps)));
  };
#pragma omp simd
  for (std::size_t i = 0; i < kTile; ++i) {
    const double change = weight * changes[i];
    ballot.up[i] += masked(std::bit_cast<std::uint64_t>(change), change > 0);
    ballot.down[i] += masked(std::bit_cast<std::uint64_t>(change), change < 0);
    ballot.up_weight[i] += masked(size, change > 0);
    ballot.down_weight[i] += masked(size, change < 0);
  }
}

CKPT_VECTORIZED void elect(const Ballot& ballot, bool takes_mean, Tile& total) {
  const double most = takes_mean ? HUGE_VAL : 0;
  for (std::size_t i = 0; i < kTile; ++i) {
    const double up = ballot.up[i];
    const double down = ballot.down[i];
    const double up_weight = ballot.up_weight[i];
    const double down_weight = ballot.down_weight[i];
    const double weight = std::min(total[i] >= 0 ? up_weight : down_weight, most);
    total[i] = (total[i] >= 0 ? up : down) / (weight > 0 ? weight : 1.0) + total[i] * 0;
  }
}

CKPT_VECTORIZED void add_changes(const Formula& formula, const Window& window, std::uint64_t index,
                                 Tile& result) {
  Tile base;
  Tile changes;
  Ballot ballot;
  window.load(0, base);
  result = {};
  if (formula.elects_sign) ballot = {};
  for (std::size_t operand = 1; operand < formula.terms.size(); ++operand) {
    const Formula::Term term = formula.terms[operand];
    window.load(operand, changes);
    for (std::size_t i = 0; i < kTile; ++i) changes[i] -= base[i];
    if (term.cut.least > 0) trim(changes, term.cut, index);
    if (formula.density < 1) drop_at_random(changes, term.stream, index, formula.density);
    if (formula.elects_sign) vote(ballot, changes, term.weight);
    for (std::size_t i = 0; i < kTile; ++i) result[i] += term.weight * changes[i];
  }
  if (formula.elects_sign) elect(ballot, formula.takes_mean, result);
  const double scale = formula.scale / formula.density;
  // Subtracting zero, unlike adding it, keeps the sign of a zero.
  for (std::size_t i = 0; i < kTile; ++i) result[i] = base[i] - (0 - scale * result[i]);
}

CKPT_VECTORIZED bool all_finite(const Tile& tile) {
  std::uint64_t others = 0;
  for (const double value : tile) others += is_finite(value) ? 0 : 1;
  return others == 0;
}

/// Puts back the masks that arithmetic turned into NaN. Returns false if float64 overflowed.
CKPT_VECTORIZED bool mend(const Formula& formula, const Window& window, Tile& result) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Tile x;
  Tile shared;
  Tile non_finite{};
  window.load(0, shared);
  for (std::size_t operand = 0; operand < formula.terms.size(); ++operand) {
    window.load(operand, x);
    for (std::size_t i = 0; i < kTile; ++i) {
      non_finite[i] += is_finite(x[i]) ? 0.0 : x[i];
      shared[i] = shared[i] == x[i] ? shared[i] : kNan;
    }
  }
  if (formula.keeps_shared) {
    for (std::size_t i = 0; i < kTile; ++i) {
      result[i] = std::isnan(shared[i]) ? result[i] : shared[i];
    }
  }
  std::uint64_t overflows = 0;
  for (std::size_t i = 0; i < kTile; ++i) {
    const double mask = std::isnan(non_finite[i]) ? kNan : non_finite[i];
    const double value = result[i];
    overflows += mask == 0 && !is_finite(value) ? 1 : 0;
    result[i] = mask == 0 ? value : mask;
  }
  return overflows == 0;
}

/// Narrow floats are reached through float32. Rounding to odd first makes the two steps one
/// rounding. Before that, noise goes: 0.3a + 0.7b is often a true tie, which float64 just misses.
CKPT_VECTORIZED void round_to_odd(Tile& tile) {
  constexpr std::uint64_t kNoise = (1 << 16) - 1;
  constexpr std::uint64_t kBelowFloat = (1 << 29) - 1;
  for (double& value : tile) {
    const std::uint64_t bits = (std::bit_cast<std::uint64_t>(value) + kNoise / 2) & ~kNoise;
    value = std::bit_cast<double>((bits | ((bits & kBelowFloat) + kBelowFloat)) & ~kBelowFloat);
  }
}

}  // namespace

bool evaluate(const Formula& formula, std::span<const Operand> operands, std::uint64_t index,
              DType dtype, Buffer out) {
  const std::size_t size = width(dtype);
  // A narrower result rounds back to a shared value by itself.
  const bool always_mends = formula.keeps_shared && dtype == DType::float64;
  Tile result;
  for (std::size_t at = 0, count = out.size() / size; at < count; at += kTile) {
    const Window window{operands, at, std::min(kTile, count - at)};
    if (formula.kind == Formula::Kind::sum) {
      sum(formula, window, result);
    } else {
      add_changes(formula, window, index + at, result);
    }
    if ((always_mends || !all_finite(result)) && !mend(formula, window, result)) return false;
    if (size < sizeof(float)) round_to_odd(result);
    if (!convert(DType::float64, std::as_bytes(std::span(result.data(), window.count)), dtype,
                 out.subspan(at * size))) {
      return false;
    }
  }
  return true;
}

void Products::add(const Products& other) {
  aa += other.aa;
  bb += other.bb;
  ab += other.ab;
}

CKPT_VECTORIZED Products products_of(Operand a, Operand b, std::size_t count) {
  const std::array operands{a, b};
  // A sum for each place in a tile fixes the order of the additions, however wide the vectors are.
  Tile aa{};
  Tile bb{};
  Tile ab{};
  Tile x;
  Tile y;
  for (std::size_t at = 0; at < count; at += kTile) {
    const Window window{operands, at, std::min(kTile, count - at)};
    window.load(0, x);
    window.load(1, y);
    for (std::size_t i = 0; i < kTile; ++i) {
      const bool counts = is_finite(x[i] * 0 + y[i]);
      const double u = counts ? x[i] : 0.0;
      const double v = counts ? y[i] : 0.0;
      aa[i] += u * u;
      bb[i] += v * v;
      ab[i] += u * v;
    }
  }
  Products total;
  for (std::size_t i = 0; i < std::min(kTile, count); ++i) total.add({aa[i], bb[i], ab[i]});
  return total;
}

}  // namespace ckpt
