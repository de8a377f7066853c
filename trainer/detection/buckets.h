#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace ckpt::train {

/// Items grouped by an index below `count`, in linear time. Each group keeps its order.
template <typename Item>
class Buckets {
 public:
  Buckets(std::span<const Item> items, std::size_t count, std::uint32_t Item::*index)
      : items_(items.size()), starts_(count + 1) {
    for (const Item& item : items) ++starts_[item.*index + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<std::size_t> next = starts_;
    for (const Item& item : items) items_[next[item.*index]++] = item;
  }

  std::span<const Item> operator[](std::size_t index) const {
    return std::span(items_).subspan(starts_[index], starts_[index + 1] - starts_[index]);
  }

  std::vector<Item> joined() && { return std::move(items_); }

 private:
  std::vector<Item> items_;
  std::vector<std::size_t> starts_;
};

}  // namespace ckpt::train
