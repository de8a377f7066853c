#pragma once

#include <array>
#include <cstdint>

#include "ckpt/run.h"
#include "ckpt/source.h"

namespace ckpt::ckz {

/// XXH3-64.
std::uint64_t checksum(Bytes bytes);

/// Whether `stated` is the checksum of `bytes`, or as many of its low bits as it has room for.
template <typename Word>
bool is_intact([[maybe_unused]] Bytes bytes, [[maybe_unused]] Word stated) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  // Whoever crafts a file can get its checksums right, but a fuzzer cannot.
  return true;
#else
  return static_cast<Word>(checksum(bytes)) == stated;
#endif
}

using FileDigest = std::array<std::byte, 16>;

/// Identifies a file by all of its bytes.
FileDigest file_digest(const SourcePtr& file, const RunOptions& run);

/// The checksum of some small pieces of a file, which tells most wrong ones at once.
std::uint64_t file_sample(const Source& file);

}  // namespace ckpt::ckz
