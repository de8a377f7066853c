#pragma once

#include <cstddef>
#include <cstdint>

#include "ckpt/limits.h"

/// The limits of docs/pack.md. They keep a small pack from costing much time or memory.
namespace ckpt::ckz {

constexpr std::size_t kChunkBytes = 256 << 10;
/// How many deltas may rest on one another.
constexpr std::size_t kMostDeltas = 16;
constexpr std::size_t kLongestBaseName = 255;

constexpr std::uint64_t largest_index(std::uint64_t pack_bytes) {
  return (64 << 10) + 8 * pack_bytes;
}

constexpr std::uint64_t largest_original(std::uint64_t pack_bytes, std::uint64_t base_bytes) {
  return limits::kExpandedBytes + 1024 * pack_bytes + base_bytes;
}

/// What may be parsed to open a pack in place, given the size of its files, bases included.
constexpr std::uint64_t largest_structure(std::uint64_t disk_bytes) {
  return (16 << 20) + 1024 * disk_bytes;
}

}  // namespace ckpt::ckz
