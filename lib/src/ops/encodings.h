#pragma once

#include <vector>

#include "ops/graft_sides.h"

namespace ckpt {

/// For each tensor of `set`, whether arithmetic on it would be wrong, since it stands for numbers
/// other than those stored: it is not dense, or holds a quantized layer's codes or their scales.
std::vector<bool> find_encoded(const Target& set);

}  // namespace ckpt
