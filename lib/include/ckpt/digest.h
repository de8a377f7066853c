#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "ckpt/source.h"

namespace ckpt {

enum class Algorithm { xxh128, sha256 };

/// A hash, in the byte order that `xxhsum -H2` and `sha256sum` print.
struct Digest {
  std::array<std::byte, 32> data{};
  std::uint8_t size = 0;

  Bytes bytes() const { return Bytes(data).first(size); }
  std::string hex() const;
  bool operator==(const Digest&) const = default;
};

}  // namespace ckpt
