#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ckpt {

/// One dimension of a copy, with its strides in elements.
struct Axis {
  std::int64_t size;
  std::int64_t from;
  std::int64_t to;
};

/// Copies a box of elements of `width` bytes between two layouts.
void strided_copy(std::vector<Axis> axes, std::size_t width, const std::byte* from, std::byte* to);

}  // namespace ckpt
