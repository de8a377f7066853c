#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/run.h"

/// Packs are lossless, compressed copies of single-file checkpoints, which `open` reads in place.
/// docs/pack.md specifies them.
namespace ckpt {

constexpr std::string_view kPackExtension = ".ckz";

/// Whether `path` is a file that begins as a pack does.
bool is_pack(const std::filesystem::path& path);

struct PackOptions {
  /// If not empty, the pack is a delta: it holds only what differs from this checkpoint.
  std::filesystem::path base;
  /// Whether an existing file may be replaced.
  bool replace = false;
  /// Remove the input once the pack has been read back and found equal to it. For a delta, it is
  /// refused unless the base lies beside the output and rests on packs alone.
  bool remove_input = false;
  RunOptions run;
};

struct PackReport {
  std::uint64_t original_bytes = 0;
  std::uint64_t packed_bytes = 0;
  /// The original's bytes that repeat an earlier tensor, and those that the base has too.
  std::uint64_t duplicate_bytes = 0;
  std::uint64_t unchanged_bytes = 0;
  std::vector<std::string> warnings;
};

/// Writes the pack durably, whole or not at all. An input or base that is itself a pack stands for
/// the file that it holds.
PackReport pack(const std::filesystem::path& input, const std::filesystem::path& output,
                const PackOptions& options = {});

struct UnpackOptions {
  /// If not empty, a delta's base is this file, and not the one that it names.
  std::filesystem::path base;
  bool replace = false;
  RunOptions run;
};

/// Writes the very bytes that were packed, durably, whole or not at all. Returns their count.
std::uint64_t unpack(const std::filesystem::path& input, const std::filesystem::path& output,
                     const UnpackOptions& options = {});

}  // namespace ckpt
