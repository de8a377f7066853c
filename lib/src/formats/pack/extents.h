#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ckpt/source.h"

namespace ckpt::ckz {

/// A sequence of bytes, given as ranges of another one.
class Extents {
 public:
  std::uint64_t size() const { return starts_.back(); }
  std::size_t count() const { return targets_.size(); }
  /// Where an extent lies in this sequence, and in the other.
  Range place(std::size_t i) const { return {starts_[i], starts_[i + 1]}; }
  Range target(std::size_t i) const { return {targets_[i], targets_[i] + place(i).size()}; }

  /// Joins it to the last extent if it goes on from there.
  void append(Range target);

  /// Calls `visit` with the ranges of the other sequence that make up `range` of this one.
  template <typename Visit>
  void resolve(Range range, Visit visit) const {
    std::size_t i = std::ranges::upper_bound(starts_, range.begin) - starts_.begin() - 1;
    for (; range.size() > 0; ++i) {
      const std::uint64_t begin = targets_[i] + (range.begin - starts_[i]);
      const std::uint64_t size = std::min(range.end, starts_[i + 1]) - range.begin;
      visit(Range{begin, begin + size});
      range.begin += size;
    }
  }

 private:
  std::vector<std::uint64_t> starts_{0};
  std::vector<std::uint64_t> targets_;
};

/// The extents must lie within `other`.
SourcePtr gathered_source(SourcePtr other, Extents extents);

}  // namespace ckpt::ckz
