// Tensors that hold the elements of others in another arrangement.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ckpt/tensor.h"
#include "io/scratch.h"
#include "kernels/mapped_source.h"

namespace ckpt {
namespace {

/// The bytes of one index of the dimension before `dim`.
std::uint64_t bytes_from(const Tensor& tensor, std::size_t dim) {
  return std::accumulate(tensor.shape.begin() + static_cast<std::ptrdiff_t>(dim),
                         tensor.shape.end(), width(tensor.dtype), std::multiplies<>());
}

/// Rows that each hold one row of every piece, side by side.
class InterleavedSource final : public Source {
 public:
  InterleavedSource(std::vector<SourcePtr> pieces, std::uint64_t rows, std::uint64_t size)
      : Source(size), pieces_(std::move(pieces)), rows_(rows) {}

  void read(std::uint64_t offset, Buffer out) const override {
    const std::uint64_t row_bytes = size() / rows_;
    std::uint64_t column = 0;
    for (const SourcePtr& piece : pieces_) {
      const std::uint64_t piece_row = piece->size() / rows_;
      // What any range needs of one piece is a single range of it.
      const auto within_piece = [&](std::uint64_t at) {
        return at / row_bytes * piece_row + std::clamp(at % row_bytes, column, column + piece_row) -
               column;
      };
      const Range range{within_piece(offset), within_piece(offset + out.size())};
      if (range.size() > 0) {
        const Scratch scratch(range.size());
        piece->read(range.begin, scratch.buffer());
        std::uint64_t row = range.begin / piece_row;
        for (std::uint64_t at = range.begin; at < range.end; ++row) {
          const std::uint64_t end = std::min((row + 1) * piece_row, range.end);
          std::memcpy(&out[row * row_bytes + column + (at - row * piece_row) - offset],
                      &scratch.buffer()[at - range.begin], end - at);
          at = end;
        }
      }
      column += piece_row;
    }
  }

  std::span<const SourcePtr> inputs() const override { return pieces_; }

  Access access() const override {
    constexpr std::uint64_t kGoodRead = 64 << 10;
    Access access = Source::access();
    access.preferred_read = std::max(access.preferred_read, kGoodRead) * pieces_.size();
    ++access.scratch_per_byte;
    return access;
  }

 private:
  std::vector<SourcePtr> pieces_;
  std::uint64_t rows_;
};

class ZeroSource final : public Source {
 public:
  using Source::Source;
  void read(std::uint64_t /*offset*/, Buffer out) const override {
    std::ranges::fill(out, std::byte{0});
  }
};

}  // namespace

Tensor reshaped(const Tensor& tensor, Shape shape) {
  return Tensor::over(values(tensor), tensor.dtype, std::move(shape));
}

Tensor zeros(DType dtype, Shape shape) {
  auto bytes = std::make_shared<ZeroSource>(element_count(shape).value() * width(dtype));
  return Tensor::over(std::move(bytes), dtype, std::move(shape));
}

Tensor concatenated(const std::vector<Tensor>& tensors, std::size_t dim) {
  Tensor outline{.dtype = tensors.front().dtype, .shape = tensors.front().shape};
  outline.shape[dim] = 0;
  std::vector<SourcePtr> pieces;
  for (const Tensor& tensor : tensors) {
    outline.shape[dim] += tensor.shape[dim];
    if (tensor.numel() > 0) pieces.push_back(values(tensor));
  }
  if (pieces.empty()) return zeros(outline.dtype, outline.shape);
  const std::uint64_t rows = outline.nbytes() / bytes_from(outline, dim);
  SourcePtr bytes =
      rows == 1 || pieces.size() == 1
          ? joined_source(std::move(pieces))
          : std::make_shared<InterleavedSource>(std::move(pieces), rows, outline.nbytes());
  return Tensor::over(std::move(bytes), outline.dtype, outline.shape);
}

Tensor index_selected(const Tensor& tensor, std::size_t dim,
                      const std::vector<std::int64_t>& indices) {
  Shape shape = tensor.shape;
  shape[dim] = std::ssize(indices);
  if (tensor.numel() == 0 || indices.empty()) return zeros(tensor.dtype, shape);
  // Short rows are read whole and picked from. Of long ones, only what is picked is read.
  constexpr std::uint64_t kShortRow = 1 << 20;
  const std::uint64_t slice = bytes_from(tensor, dim + 1);
  if (std::max(tensor.shape[dim], shape[dim]) * slice <= kShortRow) {
    const auto pick = [indices, slice, row = bytes_from(tensor, dim)](Bytes in, Buffer out) {
      const Scratch copy(in.data() == out.data() ? in.size() : 0);
      if (!copy.buffer().empty()) {
        in = {static_cast<std::byte*>(std::memcpy(copy.buffer().data(), in.data(), in.size())),
              in.size()};
      }
      for (std::byte* next = out.data(); !in.empty(); in = in.subspan(row)) {
        for (const std::int64_t index : indices) {
          next = std::copy_n(&in[index * slice], slice, next);
        }
      }
    };
    return Tensor::over(
        mapped_source(values(tensor), bytes_from(tensor, dim), indices.size() * slice, pick),
        tensor.dtype, shape);
  }
  std::vector<Tensor> runs;
  for (std::size_t first = 0, last = 1; first < indices.size(); first = last++) {
    while (last < indices.size() && indices[last] == indices[last - 1] + 1) ++last;
    runs.push_back(tensor.narrowed(dim, indices[first], static_cast<std::int64_t>(last - first)));
  }
  return concatenated(runs, dim);
}

}  // namespace ckpt
