#pragma once

#include <cstddef>
#include <functional>

#include "ckpt/run.h"

namespace ckpt {

/// Those that the process may run on.
unsigned usable_cores();
unsigned thread_count(const RunOptions& run);

/// Calls `job(index, worker)` for each index below `count`, on at most `threads` threads, handing
/// out indices in order. After a throw no more are handed out, and the exception of the lowest
/// index is rethrown.
void parallel_for(std::size_t count, unsigned threads,
                  const std::function<void(std::size_t index, unsigned worker)>& job);

}  // namespace ckpt
