#pragma once

#include <string>
#include <vector>

#include "formats/pack/chunk.h"
#include "formats/pack/extents.h"
#include "formats/pack/header.h"

namespace ckpt::ckz {

/// The decoded chunks, one after another, are the store.
struct Index {
  std::vector<Chunk> chunks;
  /// The original file, as ranges of the store.
  Extents original;
  /// The references of the chunks that have one, one after another, as ranges of the base.
  Extents references;
};

/// Checks every size and offset against the header, so that later code can trust them.
Index read_index(const Source& file, const Header& header);

/// The bytes to store at `header.index.begin`. Fills in the header's other fields for the index.
std::string serialized(const Index& index, Header& header);

}  // namespace ckpt::ckz
