#pragma once

#include <unordered_set>

#include "ckpt/value.h"

namespace ckpt {

/// Cuts out of each of `storages` the bytes that no tensor below `root` views any more. Tensors
/// that shared one still do.
void trim_storages(Value& root, const std::unordered_set<const Storage*>& storages);

}  // namespace ckpt
