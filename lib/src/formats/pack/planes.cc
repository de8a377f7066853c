#include "formats/pack/planes.h"

#include <utility>

#include "core/bytes.h"
#include "kernels/vectorize.h"

namespace ckpt::ckz {
namespace {

using Planes = std::array<const std::byte*, kMostPlanes>;

template <typename Word>
constexpr int kTopBit = 8 * sizeof(Word) - 1;

// A coding turns an element, and the reference's, into the word that is split, and back.

template <typename W>
struct Unchanged {
  using Word = W;
  static Word encode(Word word, Word /*reference*/) { return word; }
  static Word decode(Word code, Word /*reference*/) { return code; }
};

/// Rotates the top 16 bits by one, which leaves the top byte to the exponent alone.
template <typename W>
struct ExponentOnTop {
  using Word = W;
  static constexpr int kLowBits = kTopBit<Word> - 15;
  static constexpr Word kLow = (Word{1} << kLowBits) - 1;

  static Word encode(Word word, Word /*reference*/) {
    return (word & ~kLow) << 1 | word >> kTopBit<Word> << kLowBits | (word & kLow);
  }
  static Word decode(Word code, Word /*reference*/) {
    return (code >> 1 & ~kLow) | code >> kLowBits << kTopBit<Word> | (code & kLow);
  }
};

/// The magnitude of the difference, above its sign. Unlike zigzag coding it keeps low zeros zero,
/// as in float32 that came from 16 bits.
template <typename W>
struct Difference {
  using Word = W;

  static Word encode(Word word, Word reference) {
    const Word difference = word - reference;
    const Word sign = difference >> kTopBit<Word>;
    return (sign != 0 ? reference - word : difference) << 1 | sign;
  }
  static Word decode(Word code, Word reference) {
    const Word magnitude = code >> 1;
    return reference + ((code & 1) != 0 ? -magnitude | Word{1} << kTopBit<Word> : magnitude);
  }
};

template <typename Coding, std::size_t... kPlane>
void split_as(Bytes bytes, const std::byte* reference, std::byte* planes,
              std::index_sequence<kPlane...> /*planes*/) {
  using Word = typename Coding::Word;
  const std::size_t count = bytes.size() / sizeof(Word);
  const std::byte* words = bytes.data();
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    const Word code = Coding::encode(load<Word>(words + i * sizeof(Word)),
                                     load<Word>(reference + i * sizeof(Word)));
    ((planes[kPlane * count + i] = static_cast<std::byte>(code >> 8 * kPlane)), ...);
  }
}

template <typename Coding, std::size_t... kPlane>
void join_as(const Planes planes, Buffer bytes, std::index_sequence<kPlane...> /*planes*/) {
  using Word = typename Coding::Word;
  const std::size_t count = bytes.size() / sizeof(Word);
  std::byte* words = bytes.data();
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    const Word code = ((std::to_integer<Word>(planes[kPlane][i]) << 8 * kPlane) | ...);
    std::byte* word = words + i * sizeof(Word);
    store(word, Coding::decode(code, load<Word>(word)));
  }
}

/// Calls `job` with a coding and the numbers of its planes.
template <typename Job>
void with_coding(Element element, bool differences, Job job) {
  const auto run = [&]<typename Coding>(Coding coding) {
    using Word = typename Coding::Word;
    const std::make_index_sequence<sizeof(Word)> planes;
    differences ? job(Difference<Word>(), planes) : job(coding, planes);
  };
  switch (element) {
    case Element::bits8: return run(Unchanged<std::uint8_t>());
    case Element::bits16: return run(Unchanged<std::uint16_t>());
    case Element::bits32: return run(Unchanged<std::uint32_t>());
    case Element::bits64: return run(Unchanged<std::uint64_t>());
    case Element::bfloat16: return run(ExponentOnTop<std::uint16_t>());
    case Element::float32: return run(ExponentOnTop<std::uint32_t>());
  }
}

}  // namespace

Element element_for(DType dtype) {
  const DType part = component(dtype);
  if (part == DType::float32) return Element::float32;
  if (part == DType::bfloat16) return Element::bfloat16;
  return static_cast<Element>(std::countr_zero(width(part)));
}

std::size_t plane_count(Element element) {
  constexpr std::array<std::size_t, 6> kCounts{1, 2, 4, 8, 2, 4};
  return kCounts.at(static_cast<std::size_t>(element));
}

CKPT_VECTORIZED void split(Element element, Bytes bytes, Bytes reference, Buffer planes) {
  with_coding(element, !reference.empty(), [&]<typename Coding>(Coding, auto numbers) {
    split_as<Coding>(bytes, (reference.empty() ? bytes : reference).data(), planes.data(), numbers);
  });
}

CKPT_VECTORIZED void join(Element element, const Planes& planes, bool are_differences,
                          Buffer bytes) {
  with_coding(element, are_differences, [&]<typename Coding>(Coding, auto numbers) {
    join_as<Coding>(planes, bytes, numbers);
  });
}

}  // namespace ckpt::ckz
