#pragma once

#include <string>
#include <vector>

#include "ops/blending.h"

namespace ckpt {

/// A tensor of the first input and its counterparts.
struct Match {
  /// Its place in the weight set, and those of its aliases.
  std::vector<std::size_t> group;
  /// One from each input.
  std::vector<Tensor> operands;
};

/// For each of the blending's targets, what is to be blended in it. The rest is reported.
std::vector<std::vector<Match>> match_tensors(Blending& blending);

}  // namespace ckpt
