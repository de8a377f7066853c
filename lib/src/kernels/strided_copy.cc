#include "kernels/strided_copy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/bytes.h"
#include "kernels/numbers.h"

namespace ckpt {
namespace {

template <typename Word>
struct Vector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Word Type __attribute__((vector_size(16)));
  Type lanes;
};

template <std::size_t First, typename Word, std::size_t... Lane>
Vector<Word> interleave(Vector<Word> a, Vector<Word> b, std::index_sequence<Lane...> /*lanes*/) {
  return {__builtin_shufflevector(a.lanes, b.lanes,
                                  (First + Lane / 2 + Lane % 2 * sizeof...(Lane))...)};
}

/// Transposes a square whose rows are 16 bytes. Strides are in bytes.
template <typename Word>
void transpose_square(const std::byte* from, std::int64_t from_stride, std::byte* to,
                      std::int64_t to_stride) {
  constexpr std::int64_t kSide = 16 / sizeof(Word);
  constexpr auto kLanes = std::make_index_sequence<kSide>();
  std::array<Vector<Word>, kSide> rows;
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kSide; ++i) rows[i] = load<Vector<Word>>(from + i * from_stride);
#pragma GCC unroll 4
  for (std::int64_t round = 1; round < kSide; round *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = interleave<0>(before[i], before[i + kSide / 2], kLanes);
      rows[2 * i + 1] = interleave<kSide / 2>(before[i], before[i + kSide / 2], kLanes);
    }
  }
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kSide; ++i) store(to + i * to_stride, rows[i]);
}

/// From here on, strides are in bytes.
template <typename Word>
void copy_plainly(Axis outer, Axis inner, const std::byte* from, std::byte* to) {
  if (inner.size < outer.size && inner.size < 8) std::swap(inner, outer);
  for (std::int64_t i = 0; i < outer.size; ++i) {
    for (std::int64_t j = 0; j < inner.size; ++j) {
      store(to + i * outer.to + j * inner.to, load<Word>(from + i * outer.from + j * inner.from));
    }
  }
}

/// Transposes a square whose rows are cache lines. Going through a small buffer touches each line
/// once, which matters when the strides are powers of two and all the lines compete for one set.
template <typename Word>
void transpose_lines(const std::byte* from, std::int64_t from_stride, std::byte* to,
                     std::int64_t to_stride) {
  constexpr std::int64_t kLine = 64;
  constexpr std::int64_t kWord = sizeof(Word);
  alignas(kLine) std::array<std::byte, kLine * kLine / kWord> tile;
  for (std::int64_t row = 0; row < kLine / kWord; row += 16 / kWord) {
    for (std::int64_t column = 0; column < kLine / kWord; column += 16 / kWord) {
      transpose_square<Word>(from + row * from_stride + column * kWord, from_stride,
                             &tile[column * kLine + row * kWord], kLine);
    }
  }
  for (std::int64_t row = 0; row < kLine / kWord; ++row) {
    std::memcpy(to + row * to_stride, &tile[row * kLine], kLine);
  }
}

/// Covers what it can with squares of `Side` elements, and the edges with smaller ones.
template <typename Word, std::int64_t Side>
void transpose_plane(Axis across, Axis along, const std::byte* from, std::byte* to) {
  constexpr bool kIsLines = Side * sizeof(Word) == 64;
  constexpr auto kSquare = kIsLines ? transpose_lines<Word> : transpose_square<Word>;
  const std::int64_t rows = across.size / Side * Side;
  const std::int64_t columns = along.size / Side * Side;
  for (std::int64_t i = 0; i < rows; i += Side) {
    for (std::int64_t j = 0; j < columns; j += Side) {
      kSquare(from + i * across.from + j * along.from, along.from,
              to + i * across.to + j * along.to, across.to);
    }
  }
  constexpr auto kEdge = kIsLines ? transpose_plane<Word, 16 / sizeof(Word)> : copy_plainly<Word>;
  kEdge({rows, across.from, across.to}, {along.size - columns, along.from, along.to},
        from + columns * along.from, to + columns * along.to);
  kEdge({across.size - rows, across.from, across.to}, along, from + rows * across.from,
        to + rows * across.to);
}

/// `along` is the axis that is closest together in the output, `across` in the input.
template <typename Word>
void copy_plane(Axis across, Axis along, const std::byte* from, std::byte* to) {
  constexpr std::int64_t kWord = sizeof(Word);
  if (along.from == kWord && along.to == kWord) {
    for (std::int64_t i = 0; i < across.size; ++i) {
      std::memcpy(to + i * across.to, from + i * across.from, along.size * kWord);
    }
    return;
  }
  if constexpr (kWord < 16) {
    if (across.from == kWord && along.to == kWord) {
      return transpose_plane<Word, 64 / kWord>(across, along, from, to);
    }
  }
  copy_plainly<Word>(across, along, from, to);
}

template <typename Word>
void copy_box(std::span<const Axis> axes, const std::byte* from, std::byte* to) {
  if (axes.size() == 2) return copy_plane<Word>(axes[0], axes[1], from, to);
  for (std::int64_t i = 0; i < axes[0].size; ++i) {
    copy_box<Word>(axes.subspan(1), from + i * axes[0].from, to + i * axes[0].to);
  }
}

}  // namespace

void strided_copy(std::vector<Axis> axes, std::size_t width, const std::byte* from, std::byte* to) {
  std::ranges::sort(axes, std::greater<>(), &Axis::to);
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});
  // The last two axes become those that are closest together in the input and in the output.
  const auto last = axes.end() - 1;
  const auto closest = std::ranges::min_element(axes.begin(), last, {}, &Axis::from);
  std::rotate(closest, closest + 1, last);
  for (Axis& axis : axes) {
    axis.from *= static_cast<std::int64_t>(width);
    axis.to *= static_cast<std::int64_t>(width);
  }
  numbers::with_word(width, [&]<typename Word>(Word) { copy_box<Word>(axes, from, to); });
}

}  // namespace ckpt
