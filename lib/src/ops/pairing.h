#pragma once

#include <utility>
#include <vector>

#include "ckpt/tree.h"

namespace ckpt {

/// Points into the two lists that were paired.
struct Pairing {
  std::vector<std::pair<const Entry*, const Entry*>> pairs;
  std::vector<const Entry*> removed;
  std::vector<const Entry*> added;
};

/// Pairs entries that have one path. Where several share it, their routes decide.
Pairing pair_by_path(const std::vector<Entry>& before, const std::vector<Entry>& after);

}  // namespace ckpt
