#pragma once

#include <optional>

#include "ckpt/source.h"

/// Zstandard frames.
namespace ckpt::ckz {

enum class Effort {
  symbols,  ///< Huffman codes alone: all that the exponents of weights gain from.
  repeats,  ///< Also a quick search for repeated strings.
  text,     ///< A longer search.
};

/// The size of the frame, or nothing if it does not fit in `out`.
std::optional<std::size_t> compress(Bytes bytes, Effort effort, Buffer out);

/// Takes a frame off the front of `in`. Returns false unless it is sound and fills `out` exactly.
bool decompress(Bytes& in, Buffer out);

}  // namespace ckpt::ckz
