#include "ckpt/dtype.h"

#include <algorithm>
#include <array>

#include "core/dtype_table.h"

namespace ckpt {
namespace {

constexpr auto kRows = std::to_array<DTypeRow>({
    {DType::float64, "float64", 8, "DoubleStorage", "F64", "f8"},
    {DType::float32, "float32", 4, "FloatStorage", "F32", "f4"},
    {DType::float16, "float16", 2, "HalfStorage", "F16", "f2"},
    {DType::bfloat16, "bfloat16", 2, "BFloat16Storage", "BF16", ""},
    {DType::float8_e4m3fn, "float8_e4m3fn", 1, "", "F8_E4M3", ""},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz", 1, "", "F8_E4M3FNUZ", ""},
    {DType::float8_e5m2, "float8_e5m2", 1, "", "F8_E5M2", ""},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz", 1, "", "F8_E5M2FNUZ", ""},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", 1, "", "F8_E8M0", ""},
    {DType::complex128, "complex128", 16, "ComplexDoubleStorage", "", "c16"},
    {DType::complex64, "complex64", 8, "ComplexFloatStorage", "C64", "c8"},
    {DType::complex32, "complex32", 4, "", "", ""},
    {DType::int64, "int64", 8, "LongStorage", "I64", "i8"},
    {DType::int32, "int32", 4, "IntStorage", "I32", "i4"},
    {DType::int16, "int16", 2, "ShortStorage", "I16", "i2"},
    {DType::int8, "int8", 1, "CharStorage", "I8", "i1"},
    {DType::uint64, "uint64", 8, "", "U64", "u8"},
    {DType::uint32, "uint32", 4, "", "U32", "u4"},
    {DType::uint16, "uint16", 2, "", "U16", "u2"},
    {DType::uint8, "uint8", 1, "ByteStorage", "U8", "u1"},
    {DType::boolean, "bool", 1, "BoolStorage", "BOOL", "b1"},
    {DType::float4_e2m1fn_x2, "float4_e2m1fn_x2", 1, "", "F4", ""},
    {DType::qint32, "qint32", 4, "QInt32Storage", "", ""},
    {DType::qint8, "qint8", 1, "QInt8Storage", "", ""},
    {DType::quint8, "quint8", 1, "QUInt8Storage", "", ""},
    {DType::quint4x2, "quint4x2", 1, "QUInt4x2Storage", "", ""},
    {DType::quint2x4, "quint2x4", 1, "QUInt2x4Storage", "", ""},
    {DType::bits16, "bits16", 2, "", "", ""},
    {DType::bits8, "bits8", 1, "", "", ""},
    {DType::bits4x2, "bits4x2", 1, "", "", ""},
    {DType::bits2x4, "bits2x4", 1, "", "", ""},
    {DType::bits1x8, "bits1x8", 1, "", "", ""},
});
static_assert(std::ranges::is_sorted(kRows, {}, &DTypeRow::dtype) &&
              kRows.size() == static_cast<std::size_t>(DType::bits1x8) + 1);

}  // namespace

const DTypeRow& row_of(DType dtype) { return kRows[static_cast<std::size_t>(dtype)]; }

std::optional<DType> dtype_spelled(std::string_view DTypeRow::*column, std::string_view spelling) {
  const auto* row = std::ranges::find(kRows, spelling, column);
  if (spelling.empty() || row == kRows.end()) return std::nullopt;
  return row->dtype;
}

std::string_view name(DType dtype) { return row_of(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  return dtype_spelled(&DTypeRow::name, name);
}

std::size_t width(DType dtype) { return row_of(dtype).width; }

DType component(DType dtype) {
  switch (dtype) {
    case DType::complex128: return DType::float64;
    case DType::complex64: return DType::float32;
    case DType::complex32: return DType::float16;
    default: return dtype;
  }
}

}  // namespace ckpt
