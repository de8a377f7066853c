#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "ckpt/dtype.h"
#include "ckpt/source.h"

/// One codec for each real dtype, without branches so that loops over them vectorise. `Bits` is an
/// element as stored and `Number` a type that holds its value exactly.
namespace ckpt::numbers {

template <typename T>
struct Native {
  using Bits = T;
  using Number = T;

  static Number decode(Bits bits) { return bits; }
};

struct Boolean {
  using Bits = std::uint8_t;
  using Number = std::uint8_t;

  static Number decode(Bits bits) { return bits != 0 ? 1 : 0; }
};

constexpr std::uint32_t kFloatSign = 0x80000000;
constexpr std::uint32_t kFloatInf = 0x7F800000;
constexpr std::uint32_t kFloatNan = 0x7FC00000;
constexpr int kFloatMantissa = 23;
constexpr int kFloatBias = 127;

inline std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
inline float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

/// A choice that the compiler cannot turn back into a branch.
constexpr std::uint32_t pick(bool condition, std::uint32_t yes, std::uint32_t no) {
  const std::uint32_t mask = 0U - static_cast<std::uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

/// Drops the low `shift` bits, rounding to nearest and ties to even.
constexpr std::uint32_t round_shift(std::uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/// A narrow float's encoding of a float32, and whether a finite value fell outside its range.
struct Rounded {
  std::uint32_t bits;
  /// 0 or 1, as wide as `bits` so that both vectorise together.
  std::uint32_t overflowed;
};

struct BFloat16 {
  using Bits = std::uint16_t;
  using Number = float;

  static float decode(Bits bits) { return float_of(std::uint32_t{bits} << 16); }
  static Rounded encode(float value) {
    const std::uint32_t bits = bits_of(value);
    const std::uint32_t size = bits & ~kFloatSign;
    constexpr std::uint32_t kRoundsToInf = 0x7F7F8000;
    return {size > kFloatInf ? kFloatNan >> 16 : round_shift(bits, 16),
            size - kRoundsToInf < kFloatInf - kRoundsToInf ? 1U : 0U};
  }
};

/// What a narrow float does with its highest codes.
enum class Top {
  ieee,         ///< The highest exponent holds Inf and NaN.
  finite,       ///< No Inf; all ones is NaN.
  single_zero,  ///< No Inf; the code of -0 is NaN.
};

template <typename Stored, int Mantissa, int Bias, Top Kind>
struct Narrow {
  using Bits = Stored;
  using Number = float;

  static constexpr int kShift = kFloatMantissa - Mantissa;
  static constexpr int kSignShift = 32 - 8 * sizeof(Bits);
  static constexpr std::uint32_t kSign = kFloatSign >> kSignShift;
  static constexpr std::uint32_t kInf = kSign - (1U << Mantissa);
  static constexpr std::uint32_t kLargest = Kind == Top::ieee     ? kInf - 1
                                            : Kind == Top::finite ? kSign - 2
                                                                  : kSign - 1;
  static constexpr std::uint32_t kRebias = std::uint32_t{kFloatBias - Bias} << kFloatMantissa;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << kFloatMantissa);

  static float decode(Bits bits) {
    const std::uint32_t size = bits & (kSign - 1);
    const std::uint32_t normal = (size << kShift) + kRebias;
    const std::uint32_t subnormal =
        bits_of(float_of(normal + (1U << kFloatMantissa)) - float_of(kSmallestNormal));
    std::uint32_t result = pick(size < 1U << Mantissa, subnormal, normal);
    if constexpr (Kind == Top::ieee) {
      result = pick(size >= kInf, size << kShift | kFloatInf, result);
    }
    if constexpr (Kind == Top::finite) result = pick(size > kLargest, kFloatNan, result);
    if constexpr (Kind == Top::single_zero) result = pick(bits == kSign, kFloatNan, result);
    return float_of(result | (bits & kSign) << kSignShift);
  }

  static bool is_finite(Bits bits) {
    return Kind == Top::single_zero ? bits != kSign : (bits & (kSign - 1)) <= kLargest;
  }

  static Rounded encode(float value) {
    const std::uint32_t size = bits_of(value) & ~kFloatSign;
    const std::uint32_t sign = (bits_of(value) & kFloatSign) >> kSignShift;
    // Adding this lets the hardware round a subnormal result into the low bits.
    constexpr std::uint32_t kAligner = kSmallestNormal + (std::uint32_t{kShift} << kFloatMantissa);
    const std::uint32_t subnormal = bits_of(float_of(size) + float_of(kAligner)) - kAligner;
    const std::uint32_t code =
        pick(size < kSmallestNormal, subnormal, round_shift(size - kRebias, kShift));
    const bool too_large = code > kLargest;
    const std::uint32_t overflowed = (too_large ? 1 : 0) & (size < kFloatInf ? 1 : 0);
    if constexpr (Kind == Top::single_zero) {
      return {pick(too_large, kSign, pick(code == 0, 0, code | sign)), overflowed};
    } else {
      constexpr std::uint32_t kNan = sizeof(Bits) == 2 ? kInf | 1U << (Mantissa - 1) : kSign - 1;
      constexpr std::uint32_t kForInf = Kind == Top::ieee ? kInf : kLargest;
      return {pick(size > kFloatInf, kNan, pick(too_large, kForInf, code)) | sign, overflowed};
    }
  }
};

/// An unsigned power of two.
struct ExponentOnly {
  using Bits = std::uint8_t;
  using Number = float;

  static float decode(Bits bits) {
    constexpr std::uint32_t kSmallest = 1U << (kFloatMantissa - 1);
    return float_of(bits == 0xFF ? kFloatNan
                    : bits == 0  ? kSmallest
                                 : std::uint32_t{bits} << kFloatMantissa);
  }
  static Rounded encode(float value) {
    const std::uint32_t size = bits_of(value) & ~kFloatSign;
    constexpr std::uint32_t kHalf = 1U << (kFloatMantissa - 1);
    const std::uint32_t code =
        std::min((size + kHalf - (size <= kHalf ? 1 : 0)) >> kFloatMantissa, 0xFFU);
    return {code, (code == 0xFF ? 1U : 0U) & (size < kFloatInf ? 1U : 0U)};
  }
};

/// Calls `use` with the codec of a real dtype, or of the halves of a complex one.
template <typename Use>
auto with_codec(DType dtype, Use&& use) {
  switch (component(dtype)) {
    case DType::float64: return use(Native<double>());
    case DType::float32: return use(Native<float>());
    case DType::float16: return use(Narrow<std::uint16_t, 10, 15, Top::ieee>());
    case DType::bfloat16: return use(BFloat16());
    case DType::float8_e4m3fn: return use(Narrow<std::uint8_t, 3, 7, Top::finite>());
    case DType::float8_e4m3fnuz: return use(Narrow<std::uint8_t, 3, 8, Top::single_zero>());
    case DType::float8_e5m2: return use(Narrow<std::uint8_t, 2, 15, Top::ieee>());
    case DType::float8_e5m2fnuz: return use(Narrow<std::uint8_t, 2, 16, Top::single_zero>());
    case DType::float8_e8m0fnu: return use(ExponentOnly());
    case DType::int64: return use(Native<std::int64_t>());
    case DType::int32: return use(Native<std::int32_t>());
    case DType::int16: return use(Native<std::int16_t>());
    case DType::int8: return use(Native<std::int8_t>());
    case DType::uint64: return use(Native<std::uint64_t>());
    case DType::uint32: return use(Native<std::uint32_t>());
    case DType::uint16: return use(Native<std::uint16_t>());
    case DType::boolean: return use(Boolean());
    default: return use(Native<std::uint8_t>());
  }
}

/// Calls `use` with a value of an unsigned type that is `width` bytes wide.
template <typename Use>
auto with_word(std::size_t width, Use&& use) {
  __extension__ using Uint128 = unsigned __int128;
  switch (width) {
    case 1: return use(std::uint8_t{});
    case 2: return use(std::uint16_t{});
    case 4: return use(std::uint32_t{});
    case 8: return use(std::uint64_t{});
    default: return use(Uint128{});
  }
}

}  // namespace ckpt::numbers
