#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "ckpt/source.h"

namespace ckpt {

/// Uninitialised memory, aligned for any vector, that only grows.
class WorkBuffer {
 public:
  /// Growing discards the contents.
  Buffer take(std::size_t size);

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::byte, Free> memory_;
  std::size_t capacity_ = 0;
};

/// A buffer borrowed from this thread's pool for one scope. Nested scopes get different ones.
class Scratch {
 public:
  explicit Scratch(std::size_t size);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  Buffer buffer() const { return buffer_; }

  /// Frees this thread's pool, unless part of it is borrowed.
  static void release_pool();

 private:
  Buffer buffer_;
};

}  // namespace ckpt
