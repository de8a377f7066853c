#pragma once

#include <optional>
#include <string>

#include "formats/pack/checksum.h"

namespace ckpt::ckz {

/// What a delta knows of the file that it was made from.
struct BaseLink {
  std::string name;
  std::uint64_t size = 0;
  FileDigest digest{};
  std::uint64_t sample = 0;
};

/// The start of a pack. The chunks follow it, and then the index.
struct Header {
  /// Of the original file.
  std::uint64_t size = 0;
  FileDigest digest{};
  /// Where the index lies in the pack, its size once decompressed, and the checksum of what lies
  /// there.
  Range index;
  std::uint64_t index_size = 0;
  std::uint64_t index_checksum = 0;
  std::optional<BaseLink> base;

  /// The size of the header itself.
  std::uint64_t length() const;
};

bool has_pack_magic(const Source& file);

/// Checks the header against the file's size and the limits.
Header read_header(const Source& file);
std::string serialized(const Header& header);

/// Throws if the original is too large for a pack of this size.
void check_expansion(const Header& header);

}  // namespace ckpt::ckz
