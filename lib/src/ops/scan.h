#pragma once

#include <optional>
#include <vector>

#include "ckpt/measure.h"
#include "io/pass.h"

namespace ckpt {

struct ScanOptions {
  /// Without these, a distance has only its count.
  bool magnitudes = false;
  std::optional<Tolerance> tolerance;
  bool non_finite = false;
};

/// Reads many tensors in one pass, each alone or beside a reference of its shape.
class Scan {
 public:
  struct Result {
    NonFinite non_finite;
    /// From the reference to the tensor.
    Distance distance;
  };

  explicit Scan(ScanOptions options) : options_(options) {}

  /// The index that the next addition's result will have.
  std::size_t size() const { return items_.size(); }
  void add(const Tensor& tensor);
  /// The dtypes must be equal, or `comparable`.
  void add(const Tensor& tensor, const Tensor& reference);
  /// Only reads and checks.
  void add_bytes(SourcePtr bytes);

  std::vector<Result> run(const RunOptions& run, const Pass::OnDamage& on_damage = {}) &&;

  static bool comparable(DType a, DType b);

 private:
  ScanOptions options_;
  std::vector<Item> items_;
  std::vector<DType> dtypes_;
};

}  // namespace ckpt
