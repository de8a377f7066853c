#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckpt/tensor.h"

/// Short texts that stand for a run's inputs in its checkpoints, so they may never change.
namespace ckpt::train {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

std::string fingerprint(std::string_view bytes);
/// What ckpt-hash prints for a dict of them.
std::string fingerprint(const NamedTensors& tensors);

}  // namespace ckpt::train
