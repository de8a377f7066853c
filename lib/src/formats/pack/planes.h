#pragma once

#include <array>
#include <cstdint>

#include "ckpt/dtype.h"
#include "ckpt/source.h"

/// Splits elements into byte planes, and joins them again.
namespace ckpt::ckz {

/// What a chunk's bytes are taken for. The numbers are stored.
enum class Element : std::uint8_t { bits8, bits16, bits32, bits64, bfloat16, float32 };

constexpr std::size_t kMostPlanes = 8;

Element element_for(DType dtype);
std::size_t plane_count(Element element);

/// Writes the planes one after another, the least significant first: those of `bytes`, or of their
/// differences from `reference` if that is not empty. All three have one size.
void split(Element element, Bytes bytes, Bytes reference, Buffer planes);

/// The inverse. For differences, `bytes` comes holding the reference.
void join(Element element, const std::array<const std::byte*, kMostPlanes>& planes,
          bool are_differences, Buffer bytes);

}  // namespace ckpt::ckz
