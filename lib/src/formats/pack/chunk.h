#pragma once

#include <cstdint>

#include "formats/pack/planes.h"

namespace ckpt::ckz {

/// How a chunk's bytes are got. The numbers are stored.
enum class Mode : std::uint8_t {
  alone,       ///< From its planes.
  difference,  ///< From its planes and the base.
  copy,        ///< From the base. Nothing is stored.
};

/// What the index says of a chunk.
struct Chunk {
  std::uint32_t size = 0;
  std::uint32_t stored_size = 0;
  std::uint64_t checksum = 0;
  std::uint32_t stored_checksum = 0;
  Element element = Element::bits8;
  Mode mode = Mode::alone;
};

/// A plane that does not shrink is stored raw, behind one byte.
constexpr std::size_t largest_stored(std::size_t size) { return size + kMostPlanes; }

/// Stores tensor data at the front of `out`, which has room for `largest_stored`, in the mode that
/// promises the fewest bytes. `reference` is its counterpart in the base, or empty.
Chunk encode_data(Element element, Bytes bytes, Bytes reference, Buffer out);

/// The same for pickles, headers and whatever else is not tensor data.
Chunk encode_structure(Bytes bytes, Buffer out);

/// Unless the chunk stands alone, `out` comes holding its reference. Returns false if `stored` is
/// malformed. Checksums are left to the caller.
bool decode(const Chunk& chunk, Bytes stored, Buffer out);

}  // namespace ckpt::ckz
