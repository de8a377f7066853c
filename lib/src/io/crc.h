#pragma once

#include <cstdint>

#include "ckpt/source.h"

namespace ckpt {

/// Zip's CRC-32 of `bytes`, continuing from the CRC of what came before.
std::uint32_t crc32_of(Bytes bytes, std::uint32_t before = 0);

/// What a piece with this CRC, followed by `bytes_after` more bytes, adds to the CRC of the whole.
/// The whole's CRC is the XOR of its pieces' shares, so they can be taken in any order.
std::uint32_t crc32_share(std::uint32_t crc, std::uint64_t bytes_after);

}  // namespace ckpt
