#pragma once

#include <string>
#include <vector>

#include "formats/pack/original.h"
#include "formats/pack/planes.h"

namespace ckpt::ckz {

/// A storage whose bytes lie in the file one after another.
struct Region {
  Range range;
  Element element = Element::bits8;
  /// Of the first tensor that views it.
  std::string path;
  /// The same bytes, read through their CRC if the file has one.
  SourcePtr bytes;
};

struct Survey {
  /// In file order. None is empty, and no two overlap.
  std::vector<Region> regions;
  /// Every part of the file that has a CRC.
  std::vector<SourcePtr> records;
};

/// Finds where a checkpoint's tensors lie in its file, without reading them. Those in deflated
/// records or encoded as text are left out.
Survey survey(const Original& original);

}  // namespace ckpt::ckz
