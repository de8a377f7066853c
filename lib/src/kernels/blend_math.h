#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/dtype.h"
#include "ckpt/source.h"

/// The arithmetic of blends, in float64. Its order is fixed and nothing is fused, so that every CPU
/// gives the same bits and a blend can be proved anywhere.
namespace ckpt {

/// Keeps the changes larger than `least`, and those just that large up to the index `last`.
struct Cut {
  double least = 0;
  std::int64_t last = INT64_MAX;
};

struct Formula {
  enum class Kind {
    sum,     ///< The weighted sum of the operands, over `divisor`.
    changes  ///< The first operand, plus `scale` times the weighted differences from it.
  };
  struct Term {
    double weight = 1;
    Cut cut;
    /// Decides which changes are dropped, if `density` is below 1.
    std::uint64_t stream = 0;
  };

  Kind kind = Kind::sum;
  /// One for each operand. `changes` ignores the first.
  std::vector<Term> terms;
  double divisor = 1;
  /// Whether a value that all operands share is the result, whatever rounding would make of it.
  bool keeps_shared = false;
  double scale = 1;
  double density = 1;
  /// Only the changes count that have the sign of their sum.
  bool elects_sign = false;
  /// And their weighted mean is taken.
  bool takes_mean = false;
};

/// Values of a real floating dtype.
struct Operand {
  DType dtype = DType::float32;
  const std::byte* values = nullptr;
};

/// Fills `out` with values of `dtype`, of which the first has `index` in its tensor. Where an
/// operand is Inf or NaN, so is the result. Returns false if another value overflows.
bool evaluate(const Formula& formula, std::span<const Operand> operands, std::uint64_t index,
              DType dtype, Buffer out);

/// Over the places where both are finite.
struct Products {
  double aa = 0;
  double bb = 0;
  double ab = 0;

  void add(const Products& other);
};
Products products_of(Operand a, Operand b, std::size_t count);

}  // namespace ckpt
