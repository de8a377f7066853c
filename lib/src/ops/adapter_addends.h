#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ops/adapter_placement.h"

namespace ckpt {

/// Turns an adapter's factors into what is added to a weight, laid out as that weight is.
class Addends {
 public:
  explicit Addends(const Target& set);

  /// Before each adapter. `placement` has a place for each of `parts`.
  void begin(const Adapter& adapter, const std::vector<const Adapter::Part*>& parts,
             const AdapterPlacement& placement);
  /// Nothing if the part does not fit a tensor of that shape.
  std::optional<Tensor> of(const Adapter::Part& part, std::string_view key,
                           const Shape& shape) const;

 private:
  const Shape& shape_at(std::size_t tensor) const { return *set_.shaped[tensor].shape; }
  bool is_square_transposed(std::string_view key) const;

  const Target& set_;
  /// For each module, whether the layers in it that show it are transposed.
  std::map<std::string_view, std::set<bool>> orientations_;
  bool fan_in_fan_out_ = false;
  bool trusts_flag_ = false;
};

}  // namespace ckpt
