#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"

namespace ckpt {

/// The entries for which a glob matches the whole path, or the key within a weight set.
std::vector<Entry> matching(const Checkpoint& checkpoint, std::vector<Entry> entries,
                            const std::vector<std::string>& globs);

/// The bytes of a tensor's values; for a special tensor, those of its parts.
std::uint64_t data_bytes(const TensorNode& node);

struct Totals {
  /// Empty for everything.
  std::string path;
  std::size_t depth = 0;
  std::uint64_t tensors = 0;
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;

  void add(const TensorNode& node);
};

/// Sums for each dotted prefix of up to `depth` segments, parents before their children and
/// otherwise in file order. A tied tensor counts under each of its paths.
std::vector<Totals> subtree_totals(const std::vector<Entry>& entries, std::size_t depth);

}  // namespace ckpt
