#pragma once

#include "ckpt/checkpoint.h"
#include "formats/pack/bases.h"

namespace ckpt::ckz {

/// The bytes of a checkpoint file, whether it lies on the disk as it is or packed.
struct Original {
  std::string name() const { return chain.front().path; }
  bool is_packed() const { return chain.front().header.has_value(); }

  Chain chain;
  SourcePtr bytes;
  /// Offsets from which reads of a chunk's length each decode just one chunk.
  std::vector<std::uint64_t> seams;
  /// See `audit_of`. Null unless the file is packed.
  SourcePtr audit;
};

/// Reads the indexes of the chain's packs.
Original original_of(Chain chain);
Original open_original(const std::filesystem::path& path, const BaseSearch& search = {});

/// Reads the checkpoint in `original.bytes` as `read_file` does, within the limits for a pack.
void read_original(const Original& original, Checkpoint& into);

}  // namespace ckpt::ckz
