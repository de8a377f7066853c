#include "ckpt/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace ckpt {

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ',';
    text += fmt::format_int(size).c_str();
  }
  text += ']';
  return text;
}

std::optional<std::uint64_t> element_count(const Shape& shape) {
  // Sixteen times the product of the non-zero sizes fits, so no byte count or stride overflows.
  std::int64_t widest = 16;
  bool empty = false;
  for (const std::int64_t size : shape) {
    empty |= size == 0;
    if (size < 0 || (size > 0 && __builtin_mul_overflow(widest, size, &widest))) {
      return std::nullopt;
    }
  }
  return empty ? 0 : widest / 16;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  }
  return strides;
}

Tensor Tensor::over(SourcePtr bytes, DType dtype, Shape shape) {
  Shape strides = row_major_strides(shape);
  return {.dtype = dtype,
          .shape = std::move(shape),
          .strides = std::move(strides),
          .storage = std::make_shared<Storage>(Storage{std::move(bytes), dtype})};
}

std::uint64_t Tensor::numel() const {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies<>());
}

bool Tensor::is_contiguous() const {
  std::int64_t expected = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] != 1 && strides[dim] != expected) return numel() == 0;
    expected *= shape[dim];
  }
  return true;
}

Range Tensor::extent() const {
  if (numel() == 0) return {};
  std::int64_t last = offset;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) last += (shape[dim] - 1) * strides[dim];
  return {offset * width(dtype), (last + 1) * width(dtype)};
}

std::vector<std::size_t> Tensor::storage_order() const {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (!is_contiguous()) {
    std::ranges::stable_sort(order, std::greater<>(),
                             [&](std::size_t dim) { return strides[dim]; });
  }
  return order;
}

Tensor Tensor::permuted(const std::vector<std::size_t>& order) const {
  Tensor result = *this;
  for (std::size_t dim = 0; dim < order.size(); ++dim) {
    result.shape[dim] = shape[order[dim]];
    result.strides[dim] = strides[order[dim]];
  }
  return result;
}

Tensor Tensor::narrowed(std::size_t dim, std::int64_t start, std::int64_t length) const {
  Tensor result = *this;
  result.shape[dim] = length;
  if (result.numel() > 0) result.offset += start * strides[dim];
  return result;
}

bool Tensor::is_alias_of(const Tensor& other) const {
  if (!storage || storage != other.storage || offset != other.offset || dtype != other.dtype ||
      shape != other.shape || conj != other.conj || neg != other.neg) {
    return false;
  }
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1 && strides[dim] != other.strides[dim]) return false;
  }
  return true;
}

}  // namespace ckpt
