#include "io/crc.h"

#include <isa-l/crc.h>
#include <zlib.h>

#include <array>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ckpt {
namespace {

std::uint32_t library_crc(Bytes bytes, std::uint32_t before) {
  return crc32_gzip_refl(before, reinterpret_cast<const unsigned char*>(bytes.data()),
                         bytes.size());
}

#if defined(__x86_64__)

// ISA-L uses VPCLMULQDQ only together with AVX-512. On CPUs that have it without (Zen 3, Intel's
// desktop parts) the CRC would then cost as much as reading the file, and this halves it.

/// x^power modulo the CRC polynomial, bit-reflected and shifted as carry-less folding needs it.
constexpr std::int64_t fold_constant(unsigned power) {
  std::uint32_t remainder = 0x80000000;
  while (power-- > 0) remainder = remainder >> 1 ^ ((remainder & 1) != 0 ? 0xEDB88320 : 0);
  return std::int64_t{remainder} << 1;
}

constexpr std::size_t kLanes = 8;
constexpr std::size_t kStride = kLanes * sizeof(__m256i);

/// Folds the input down to one stride that has the same CRC, and gives that to the library.
[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t folded_crc(Bytes bytes, std::uint32_t before) {
  constexpr std::int64_t kLow = fold_constant(kStride * 8 + 32);
  constexpr std::int64_t kHigh = fold_constant(kStride * 8 - 32);
  const __m256i constants = _mm256_set_epi64x(kHigh, kLow, kHigh, kLow);
  struct Lane {
    __m256i bits;
  };
  std::array<Lane, kLanes> lanes{};
  const auto* next = reinterpret_cast<const __m256i*>(bytes.data());
  for (Lane& lane : lanes) lane.bits = _mm256_loadu_si256(next++);
  lanes[0].bits ^= _mm256_set_epi64x(0, 0, 0, ~before);
  for (std::size_t left = bytes.size() / kStride - 1; left > 0; --left) {
#pragma GCC unroll 8
    for (Lane& lane : lanes) {
      lane.bits = _mm256_clmulepi64_epi128(lane.bits, constants, 0x00) ^
                  _mm256_clmulepi64_epi128(lane.bits, constants, 0x11) ^ _mm256_loadu_si256(next++);
    }
  }
  const std::array<Lane, kLanes> folded = lanes;
  _mm256_zeroupper();
  const std::uint32_t so_far = library_crc(std::as_bytes(std::span(folded)), ~0U);
  return library_crc(bytes.last(bytes.size() % kStride), so_far);
}

#endif

}  // namespace

std::uint32_t crc32_of(Bytes bytes, std::uint32_t before) {
#if defined(__x86_64__)
  static const bool folding_is_faster = __builtin_cpu_supports("vpclmulqdq") &&
                                        __builtin_cpu_supports("avx2") &&
                                        !__builtin_cpu_supports("avx512f");
  if (folding_is_faster && bytes.size() >= 4 * kStride) return folded_crc(bytes, before);
#endif
  return library_crc(bytes, before);
}

std::uint32_t crc32_share(std::uint32_t crc, std::uint64_t bytes_after) {
  return static_cast<std::uint32_t>(crc32_combine(crc, 0, static_cast<z_off_t>(bytes_after)));
}

}  // namespace ckpt
