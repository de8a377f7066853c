#pragma once

#include <cstddef>
#include <vector>

namespace ckpt::train {

/// Finite costs in any layout.
struct CostMatrix {
  const float* data = nullptr;
  int rows = 0;
  int columns = 0;
  std::ptrdiff_t row_stride = 0;
  std::ptrdiff_t column_stride = 1;
};

struct Pair {
  int row;
  int column;
};

/// Pairs as many rows with columns as can be, at the least total cost, by shortest augmenting
/// paths (Jonker and Volgenant).
std::vector<Pair> cheapest_assignment(const CostMatrix& costs);

}  // namespace ckpt::train
