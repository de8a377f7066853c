#include "formats/pack/checksum.h"

#include <xxhash.h>

// Redirects the call to the widest vectors that the CPU has.
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>

#include "core/bytes.h"
#include "kernels/hasher.h"

namespace ckpt::ckz {

std::uint64_t checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

FileDigest file_digest(const SourcePtr& file, const RunOptions& run) {
  return load<FileDigest>(chunked_digests({file}, xxh128_hasher, run).front().data.data());
}

std::uint64_t file_sample(const Source& file) {
  constexpr std::uint64_t kSteps = 32;
  const std::uint64_t size = std::min<std::uint64_t>(file.size(), 4096);
  const std::uint64_t last = file.size() - size;
  std::string pieces;
  for (std::uint64_t i = 0; i < kSteps; ++i) pieces += peek(file, last / kSteps * i, size);
  pieces += peek(file, last, size);
  return checksum(bytes_of(pieces));
}

}  // namespace ckpt::ckz
