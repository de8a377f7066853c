#pragma once

#include <functional>

#include "ckpt/source.h"

namespace ckpt {

/// Turns whole elements of `in` into as many of `out`.
using ElementMap = std::function<void(Bytes in, Buffer out)>;

/// Applies `map` to each element of `input` as it is read. Where the widths are equal, `in` and
/// `out` are the same memory. `input` is only ever asked for whole elements.
SourcePtr mapped_source(SourcePtr input, std::size_t in_width, std::size_t out_width,
                        ElementMap map);

/// `input` with each word of `width` bytes reversed.
SourcePtr byte_swapped_source(SourcePtr input, std::size_t width);

}  // namespace ckpt
