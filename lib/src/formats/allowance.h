#pragma once

#include <cstdint>

#include "ckpt/limits.h"
#include "core/fail.h"

namespace ckpt {

[[noreturn]] inline void fail_multiplied() {
  fail(Fault::unsupported, "shared references multiply its values past the limit");
}

/// Keeps a reader's work in proportion to its input. A reference to a large value takes two bytes
/// to spell, so whatever copies or searches such a value must pay for it here.
class Allowance {
 public:
  void earn(std::uint64_t input_bytes) { left_ += input_bytes * limits::kCopiesPerByte; }

  void spend(std::uint64_t bytes) {
    if (bytes > left_) fail_multiplied();
    left_ -= bytes;
  }

 private:
  std::uint64_t left_ = limits::kCopiedBytes;
};

}  // namespace ckpt
