#pragma once

#include <cstddef>
#include <span>

#include "ckpt/dtype.h"
#include "ckpt/source.h"

namespace ckpt {

/// Whether float32 holds every value of `dtype` exactly.
bool fits_float(DType dtype);

/// Widens elements, or the halves of complex ones, until `out` is full.
void decode(DType dtype, const std::byte* in, std::span<float> out);
void decode(DType dtype, const std::byte* in, std::span<double> out);

/// Converts elements as `Tensor.to` does, between real types or between complex ones. Returns
/// false if a value does not fit.
bool convert(DType from, Bytes in, DType to, Buffer out);

/// Negates every value, or only the real or the imaginary halves of complex ones.
void negate(DType dtype, Buffer elements, bool real, bool imaginary);

/// Reverses the bytes of each word of `width` bytes.
void swap_bytes(std::size_t width, Buffer words);

}  // namespace ckpt
