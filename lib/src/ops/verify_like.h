#pragma once

#include <vector>

#include "ckpt/verify.h"

namespace ckpt {

/// What `load_state_dict(strict=True)` on the model behind `model` would say of `checkpoint`.
std::vector<Finding> check_like(const Checkpoint& checkpoint, const Checkpoint& model,
                                const RunOptions& run);

}  // namespace ckpt
