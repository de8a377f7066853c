#include "kernels/low_rank.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <utility>

#include "kernels/vectorize.h"

namespace ckpt {
namespace {

using Lanes [[gnu::vector_size(32)]] = double;
constexpr std::size_t kLanes = sizeof(Lanes) / sizeof(double);
/// A patch of the product that is summed in twelve registers.
constexpr std::size_t kPatchRows = 6;
constexpr std::size_t kPatchVectors = 2;
constexpr std::size_t kPatchColumns = kPatchVectors * kLanes;

struct Factors {
  std::size_t rank = 0;
  /// With spare rows, for a patch that hangs over the end.
  std::vector<double> left;
  /// Panels of `[rank, kPatchColumns]`.
  std::vector<double> right;
};

/// A box of the product, row-major. Float32 factors have exact products in float64, so fused
/// multiply-adds do not change the result.
CKPT_VECTORIZED void multiply(const Factors& factors, Range rows, Range columns, std::byte* out) {
  const std::size_t rank = factors.rank;
  for (std::size_t row = rows.begin; row < rows.end; row += kPatchRows) {
    const double* left = &factors.left[row * rank];
    for (std::size_t column = columns.begin / kPatchColumns * kPatchColumns; column < columns.end;
         column += kPatchColumns) {
      const double* right = &factors.right[column * rank];
      std::array<std::array<Lanes, kPatchVectors>, kPatchRows> patch{};
      for (std::size_t k = 0; k < rank; ++k) {
        std::array<Lanes, kPatchVectors> lanes;
        for (std::size_t v = 0; v < kPatchVectors; ++v) {
          std::memcpy(&lanes[v], right + k * kPatchColumns + v * kLanes, sizeof(Lanes));
        }
        for (std::size_t r = 0; r < kPatchRows; ++r) {
          for (std::size_t v = 0; v < kPatchVectors; ++v)
            patch[r][v] += left[r * rank + k] * lanes[v];
        }
      }
      const std::size_t begin = std::max<std::size_t>(column, columns.begin);
      const std::size_t count = std::min<std::size_t>(column + kPatchColumns, columns.end) - begin;
      for (std::size_t r = 0; r < kPatchRows; ++r) {
        if (row + r >= rows.end) break;
        std::byte* to = out + ((row + r - rows.begin) * columns.size() + begin - columns.begin) *
                                  sizeof(double);
        for (std::size_t v = 0; v < kPatchVectors; ++v) {
          const Lanes sums = patch[r][v];
          if (count == kPatchColumns) {
            std::memcpy(to + v * sizeof sums, &sums, sizeof sums);
            continue;
          }
          for (std::size_t lane = 0; lane < kLanes; ++lane) {
            const std::size_t at = column + v * kLanes + lane - begin;
            const double sum = sums[lane];
            if (at < count) std::memcpy(to + at * sizeof sum, &sum, sizeof sum);
          }
        }
      }
    }
  }
}

/// It is only ever asked for whole elements.
class ProductSource final : public Source {
 public:
  ProductSource(const Tensor& left, const Tensor& right)
      : Source(left.shape[0] * right.shape[1] * sizeof(double)),
        rows_(left.shape[0]),
        rank_(left.shape[1]),
        columns_(right.shape[1]),
        inputs_{values(cast(left, DType::float64, "")), values(cast(right, DType::float64, ""))} {}

  void read(std::uint64_t offset, Buffer out) const override {
    if (out.empty()) return;
    const std::shared_ptr<const Factors> factors = take_factors(out.size());
    for (std::uint64_t at = offset / sizeof(double); !out.empty();) {
      const std::size_t count = out.size() / sizeof(double);
      const Range columns{at % columns_, std::min<std::uint64_t>(at % columns_ + count, columns_)};
      const std::size_t rows = columns.size() == columns_ ? count / columns_ : 1;
      multiply(*factors, {at / columns_, at / columns_ + rows}, columns, out.data());
      at += rows * columns.size();
      out = out.subspan(rows * columns.size() * sizeof(double));
    }
  }

  std::span<const SourcePtr> inputs() const override { return inputs_; }

  /// The rows that a read cuts cost as much as whole patches.
  Access access() const override {
    constexpr std::size_t kRows = 64;
    return {.preferred_read = kRows * columns_ * sizeof(double)};
  }

 private:
  std::shared_ptr<const Factors> take_factors(std::uint64_t for_bytes) const {
    const std::lock_guard lock(mutex_);
    if (!factors_) {
      factors_ = load();
      unread_ = size();
    }
    unread_ -= std::min(unread_, for_bytes);
    return unread_ == 0 ? std::exchange(factors_, nullptr) : factors_;
  }

  std::shared_ptr<const Factors> load() const {
    Factors factors{rank_, std::vector<double>((rows_ + kPatchRows) * rank_),
                    std::vector<double>((columns_ + kPatchColumns) * rank_)};
    inputs_[0]->read(0, std::as_writable_bytes(std::span(factors.left).first(rows_ * rank_)));
    std::vector<double> right(rank_ * columns_);
    inputs_[1]->read(0, std::as_writable_bytes(std::span(right)));
    for (std::size_t column = 0; column < columns_; column += kPatchColumns) {
      for (std::size_t k = 0; k < rank_; ++k) {
        std::copy_n(&right[k * columns_ + column], std::min(kPatchColumns, columns_ - column),
                    &factors.right[column * rank_ + k * kPatchColumns]);
      }
    }
    return std::make_shared<Factors>(std::move(factors));
  }

  std::size_t rows_;
  std::size_t rank_;
  std::size_t columns_;
  std::array<SourcePtr, 2> inputs_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Factors> factors_;
  mutable std::uint64_t unread_ = 0;
};

}  // namespace

Tensor low_rank_product(const Tensor& left, const Tensor& right) {
  return Tensor::over(std::make_shared<ProductSource>(left, right), DType::float64,
                      {left.shape[0], right.shape[1]});
}

}  // namespace ckpt
