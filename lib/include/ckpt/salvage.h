#pragma once

#include <string>
#include <vector>

#include "ckpt/convert.h"

namespace ckpt {

/// `open` for a PyTorch zip that may be cut short or damaged. It reads all tensors, and keeps those
/// whose storages are whole and match their CRCs. Each other one is a `lost` remark: a dict no
/// longer has its key, and None stands for it anywhere else. Throws if all are lost.
Checkpoint salvage(const std::string& argument, std::vector<Remark>& remarks,
                   const RunOptions& run = {});

}  // namespace ckpt
