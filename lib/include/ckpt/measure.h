#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

/// Counts of values; the halves of a complex number count one by one.
struct NonFinite {
  std::uint64_t nans = 0;
  std::uint64_t infs = 0;

  void add(const NonFinite& other);
};

/// Statistics of the finite values of a tensor.
struct Moments {
  std::uint64_t count = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double mean = 0;
  /// The sum of squared distances from the mean.
  double scatter = 0;

  void add(const Moments& other);
  /// With Bessel's correction, as `torch.std`; NaN for fewer than two values.
  double deviation() const;
};

struct Statistics {
  Moments finite;
  NonFinite non_finite;
};

/// Elements are equal if `|a - b| <= absolute + relative * |b|`, or if both are NaN.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// How tensor b differs from tensor a. The sums cover the places where both are finite.
struct Distance {
  /// Elements whose bits differ, or that are beyond the tolerance if there is one.
  std::uint64_t count = 0;
  /// Infinite if a value turned into, or from, NaN or Inf.
  double max_abs = 0;
  double sum_aa = 0;
  double sum_bb = 0;
  double sum_ab = 0;
  double sum_dd = 0;

  void add(const Distance& other);
  /// `|b - a| / |a|`.
  double relative_l2() const;
  /// NaN if either is all zeros.
  double cosine() const;
};

/// The statistics of each tensor, in one pass. They are empty for a dtype that is not a number.
std::vector<Statistics> statistics(const std::vector<Tensor>& tensors, const RunOptions& run = {});

}  // namespace ckpt
