#include "ops/adapter_addends.h"

#include "kernels/low_rank.h"

namespace ckpt {
namespace {

using Part = Adapter::Part;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// The shape of the weight that a pair of factors was made for, outputs first.
Shape product_shape(const Part& part) {
  Shape shape = part.down.tensor()->tensor.shape;
  shape.front() = part.up.tensor()->tensor.shape.front();
  return shape;
}

Tensor product_of(const Part& part, bool is_transposed, const Shape& shape) {
  const auto as_matrix = [](const Tensor& factor) {
    const std::int64_t rows = factor.shape.front();
    return reshaped(factor, {rows, static_cast<std::int64_t>(factor.numel()) / rows});
  };
  const Tensor up = as_matrix(part.up.tensor()->tensor);
  const Tensor down = as_matrix(part.down.tensor()->tensor);
  return reshaped(is_transposed ? low_rank_product(down.permuted({1, 0}), up.permuted({1, 0}))
                                : low_rank_product(up, down),
                  shape);
}

/// The module that holds the layer of a weight.
std::string_view parent_of(std::string_view key) {
  key = key.substr(0, key.rfind('.'));
  return key.substr(0, key.rfind('.') + 1);
}

}  // namespace

/// A layer's bias shows which side of its weight is the output.
Addends::Addends(const Target& set) : set_(set) {
  for (const auto& [key, shape] : set.shaped) {
    if (!key.ends_with(".weight") || shape->size() != 2 || shape->front() == shape->back())
      continue;
    if (const auto bias = set.find(std::string(key.substr(0, key.rfind('.'))) + ".bias")) {
      orientations_[parent_of(key)].insert(shape_at(*bias) == Shape{shape->back()});
    }
  }
}

/// PEFT saves the flag as the last module that it wrapped left it. If a module that is not square
/// could have been that one, the flag says nothing of the square ones.
void Addends::begin(const Adapter& adapter, const std::vector<const Part*>& parts,
                    const AdapterPlacement& placement) {
  fan_in_fan_out_ = adapter.fan_in_fan_out;
  trusts_flag_ = adapter.has_config;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<std::size_t> tensor = placement.places[i].tensor;
    if (!tensor || parts[i]->kind != Part::Kind::layer) continue;
    const Shape made_for = product_shape(*parts[i]);
    if (made_for.size() == 2 && made_for[0] != made_for[1] &&
        (made_for != shape_at(*tensor)) == fan_in_fan_out_) {
      trusts_flag_ = false;
    }
  }
}

bool Addends::is_square_transposed(std::string_view key) const {
  const auto siblings = orientations_.find(parent_of(key));
  const bool siblings_agree = siblings != orientations_.end() && siblings->second.size() == 1;
  return siblings_agree && !trusts_flag_ ? *siblings->second.begin() : fan_in_fan_out_;
}

std::optional<Tensor> Addends::of(const Part& part, std::string_view key,
                                  const Shape& shape) const {
  if (part.kind == Part::Kind::bias) {
    const Tensor& bias = part.up.tensor()->tensor;
    return bias.shape == shape && is_floating(bias.dtype) ? std::optional(bias) : std::nullopt;
  }
  const Shape made_for = product_shape(part);
  // Kohya may adapt a 1 by 1 convolution as a linear layer, or the reverse.
  const bool fits = part.kind == Part::Kind::layer && !shape.empty() &&
                    shape.front() == made_for.front() &&
                    without_ones(shape) == without_ones(made_for);
  const bool fits_transposed = made_for.size() == 2 && shape == Shape{made_for[1], made_for[0]};
  if (!fits && !fits_transposed) return std::nullopt;
  return product_of(part, fits_transposed && (!fits || is_square_transposed(key)), shape);
}

}  // namespace ckpt
