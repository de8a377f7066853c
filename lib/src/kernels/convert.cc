#include "kernels/convert.h"

#include <array>

#include "core/bytes.h"
#include "kernels/numbers.h"
#include "kernels/vectorize.h"

namespace ckpt {
namespace {

using numbers::with_codec;

template <typename Wide>
void decode_as(DType dtype, const std::byte* in, std::span<Wide> out) {
  with_codec(dtype, [in, to = out.data(), count = out.size()]<typename Codec>(Codec) {
    using Bits = typename Codec::Bits;
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = static_cast<Wide>(Codec::decode(load<Bits>(in + i * sizeof(Bits))));
    }
  });
}

/// Writes floats as any floating type up to float32.
CKPT_VECTORIZED bool encode_floats(const std::byte* floats, std::size_t count, DType dtype,
                                   std::byte* out) {
  return with_codec(dtype, [=]<typename Codec>(Codec) {
    using Bits = typename Codec::Bits;
    std::uint32_t overflowed = 0;
    if constexpr (requires { Codec::encode(0.0F); }) {
      for (std::size_t i = 0; i < count; ++i) {
        const numbers::Rounded rounded = Codec::encode(load<float>(floats + i * sizeof(float)));
        store(out + i * sizeof(Bits), static_cast<Bits>(rounded.bits));
        overflowed |= rounded.overflowed;
      }
    } else {
      std::memcpy(out, floats, count * sizeof(float));
    }
    return overflowed == 0;
  });
}

CKPT_VECTORIZED bool fit_float(const std::byte* doubles, std::size_t count) {
  std::uint64_t overflowed = 0;
#pragma omp simd reduction(| : overflowed)
  for (std::size_t i = 0; i < count; ++i) {
    const double size = std::abs(load<double>(doubles + i * sizeof(double)));
    constexpr double kRoundsToInf = 0x1.FFFFFFp127;
    overflowed |= static_cast<std::uint64_t>((size >= kRoundsToInf) & (size < HUGE_VAL));
  }
  return overflowed == 0;
}

/// Rare, so plain: `long double` holds every 64-bit integer.
bool convert_to_integers(DType from, const std::byte* in, std::size_t count, DType to,
                         std::byte* out) {
  bool fits = true;
  for (std::size_t i = 0; i < count; ++i) {
    const long double value = with_codec(from, [&]<typename Codec>(Codec) -> long double {
      using Bits = typename Codec::Bits;
      return Codec::decode(load<Bits>(in + i * sizeof(Bits)));
    });
    with_codec(to, [&]<typename Codec>(Codec) {
      using Bits = typename Codec::Bits;
      const long double whole = to == DType::boolean ? (value != 0 ? 1 : 0) : std::trunc(value);
      fits &=
          whole >= std::numeric_limits<Bits>::lowest() && whole <= std::numeric_limits<Bits>::max();
      store(out + i * sizeof(Bits), fits ? static_cast<Bits>(whole) : Bits{});
    });
  }
  return fits;
}

constexpr std::size_t kTile = 2048;

bool convert_tile(DType from, const std::byte* in, std::size_t count, DType to, std::byte* out) {
  if (!is_floating(to)) return convert_to_integers(from, in, count, to, out);
  if (to == DType::float64) {
    std::array<double, kTile> wide;
    decode(from, in, std::span(wide).first(count));
    std::memcpy(out, wide.data(), count * sizeof(double));
    return true;
  }
  if (from == DType::float32) return encode_floats(in, count, to, out);
  // PyTorch too goes through float32, so float64 is rounded twice.
  std::array<float, kTile> wide;
  decode(from, in, std::span(wide).first(count));
  return (from != DType::float64 || fit_float(in, count)) &&
         encode_floats(std::as_bytes(std::span(wide)).data(), count, to, out);
}

}  // namespace

bool fits_float(DType dtype) {
  return component(dtype) == DType::float32 || width(component(dtype)) <= 2;
}

CKPT_VECTORIZED void decode(DType dtype, const std::byte* in, std::span<float> out) {
  decode_as(dtype, in, out);
}

CKPT_VECTORIZED void decode(DType dtype, const std::byte* in, std::span<double> out) {
  decode_as(dtype, in, out);
}

bool convert(DType from, Bytes in, DType to, Buffer out) {
  from = component(from);
  to = component(to);
  const std::size_t count = in.size() / width(from);
  for (std::size_t at = 0; at < count; at += kTile) {
    if (!convert_tile(from, &in[at * width(from)], std::min(kTile, count - at), to,
                      &out[at * width(to)])) {
      return false;
    }
  }
  return true;
}

void negate(DType dtype, Buffer elements, bool real, bool imaginary) {
  const bool has_sign_bit = is_floating(component(dtype));
  const bool odd_lanes = is_complex(dtype) ? imaginary : real;
  numbers::with_word(width(component(dtype)), [&]<typename Word>(Word) {
    for (std::size_t lane = 0; lane < elements.size() / sizeof(Word); ++lane) {
      if (!(lane % 2 == 0 ? real : odd_lanes)) continue;
      std::byte* at = &elements[lane * sizeof(Word)];
      constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
      store(at, static_cast<Word>(has_sign_bit ? load<Word>(at) ^ kSign : 0 - load<Word>(at)));
    }
  });
}

CKPT_VECTORIZED void swap_bytes(std::size_t width, Buffer words) {
  const auto swap_each = [data = words.data(), size = words.size()]<typename Word>(Word,
                                                                                   auto swapped) {
    for (std::size_t at = 0; at < size; at += sizeof(Word)) {
      store<Word>(data + at, swapped(load<Word>(data + at)));
    }
  };
  if (width == 2) swap_each(std::uint16_t{}, [](auto word) { return __builtin_bswap16(word); });
  if (width == 4) swap_each(std::uint32_t{}, [](auto word) { return __builtin_bswap32(word); });
  if (width == 8) swap_each(std::uint64_t{}, [](auto word) { return __builtin_bswap64(word); });
}

}  // namespace ckpt
