#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ckpt {

enum class DType : std::uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  complex128,
  complex64,
  complex32,
  int64,
  int32,
  int16,
  int8,
  uint64,
  uint32,
  uint16,
  uint8,
  boolean,
  float4_e2m1fn_x2,
  qint32,
  qint8,
  quint8,
  quint4x2,
  quint2x4,
  bits16,
  bits8,
  bits4x2,
  bits2x4,
  bits1x8,
};

/// PyTorch's name without `torch.`.
std::string_view name(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// Bytes in one element.
std::size_t width(DType dtype);

/// A real floating type with one value in each element.
constexpr bool is_floating(DType dtype) { return dtype <= DType::float8_e8m0fnu; }
constexpr bool is_complex(DType dtype) {
  return dtype >= DType::complex128 && dtype <= DType::complex32;
}
/// False for packed, quantized and raw-bit types, whose elements are compared only as bits.
constexpr bool is_number(DType dtype) { return dtype <= DType::boolean; }

/// The type of each half of a complex number; any other type is its own.
DType component(DType dtype);

}  // namespace ckpt
