#pragma once

#include <cstdint>
#include <functional>

namespace ckpt {

/// How a job that reads tensor data runs. Results never depend on it.
struct RunOptions {
  /// 0 means the cores that the process may use.
  unsigned threads = 0;
  /// Called with byte counts during each pass over the data, from one thread at a time.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;
};

}  // namespace ckpt
