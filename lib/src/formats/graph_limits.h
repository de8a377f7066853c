#pragma once

#include <functional>

#include "ckpt/tree.h"

namespace ckpt {

/// Refuses a graph that a pickle of `pickle_bytes` blows up past the limits, so that no later walk
/// has to care. Shows each tensor that has a path to `visit` on the way.
void check_graph(Value& root, std::uint64_t pickle_bytes,
                 const std::function<void(const Entry&)>& visit = {});

}  // namespace ckpt
