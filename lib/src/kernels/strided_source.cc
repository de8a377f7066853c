#include "kernels/strided_source.h"

#include <algorithm>
#include <array>

#include "io/scratch.h"
#include "kernels/strided_copy.h"

namespace ckpt {
namespace {

/// Reading across a gap of this size costs about as much as one more system call.
constexpr std::int64_t kBridgedGapBytes = 4096;
constexpr std::int64_t kStagingBytes = 256 << 10;

/// Cuts a row-major range into boxes, and each box into runs of the storage that are worth one
/// read each. The runs are staged side by side and then rearranged in cache.
class StridedSource final : public Source {
 public:
  explicit StridedSource(const Tensor& tensor)
      : Source(tensor.nbytes()),
        storage_(tensor.storage->bytes),
        width_(static_cast<std::int64_t>(width(tensor.dtype))),
        start_(tensor.offset) {
    const Shape row_major = row_major_strides(tensor.shape);
    for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      const Axis axis{tensor.shape[dim], tensor.strides[dim], row_major[dim]};
      if (axis.size == 1) continue;
      if (!axes_.empty() && axes_.back().from == axis.from * axis.size) {
        axes_.back() = {axes_.back().size * axis.size, axis.from, axis.to};
      } else {
        axes_.push_back(axis);
      }
    }
  }

  void read(std::uint64_t offset, Buffer out) const override {
    const auto first = static_cast<std::int64_t>(offset) / width_;
    read_range({}, 0, first, first + std::ssize(out) / width_, start_, -first, out.data());
  }

  std::span<const SourcePtr> inputs() const override { return {&storage_, 1}; }

  /// A read should go far enough along the storage's innermost axes to make long runs.
  Access access() const override {
    Access access = Source::access();
    access.sequential = false;
    std::vector<Axis> axes = axes_;
    std::ranges::sort(axes, {}, &Axis::from);
    constexpr std::int64_t kLongRunBytes = 32 << 10;
    for (const Axis& axis : axes) {
      if (axis.from == 0 || axis.from * width_ >= kLongRunBytes) continue;
      const std::int64_t steps = std::min(axis.size, kLongRunBytes / (axis.from * width_));
      access.preferred_read =
          std::max<std::uint64_t>(access.preferred_read, steps * axis.to * width_);
    }
    return access;
  }

 private:
  /// Reads elements `begin` to `end` of what axes `dim` and up span, for each index of `outer`.
  /// Element 0 is at `start` in the storage, and would be at `place` in `out`.
  void read_range(std::vector<Axis> outer, std::size_t dim, std::int64_t begin, std::int64_t end,
                  std::int64_t start, std::int64_t place, std::byte* out) const {
    if (dim == axes_.size()) {
      std::ranges::sort(outer, {}, &Axis::from);
      return read_box(std::move(outer), start, out + place * width_);
    }
    const Axis axis = axes_[dim];
    outer.push_back(axis);
    const auto read_rows = [&](std::int64_t first, std::int64_t last, std::int64_t from,
                               std::int64_t to) {
      if (first >= last || from >= to) return;
      outer.back().size = last - first;
      read_range(outer, dim + 1, from, to, start + first * axis.from, place + first * axis.to, out);
    };
    const std::int64_t first = begin / axis.to;
    const std::int64_t last = end / axis.to;
    const std::int64_t head = begin % axis.to;
    const std::int64_t tail = end % axis.to;
    if (first == last) {
      read_rows(first, first + 1, head, tail);
    } else if (dim + 1 < axes_.size() && axis.from < axes_[dim + 1].from) {
      // A partial row alone would cost as many reads as all the whole ones, so cut into columns.
      const std::array<std::int64_t, 4> cuts{0, std::min(head, tail), std::max(head, tail),
                                             axis.to};
      for (std::size_t i = 0; i < 3; ++i) {
        read_rows(first + (cuts[i] < head ? 1 : 0), last + (cuts[i] < tail ? 1 : 0), cuts[i],
                  cuts[i + 1]);
      }
    } else {
      if (head > 0) read_rows(first, first + 1, head, axis.to);
      read_rows(first + (head > 0 ? 1 : 0), last, 0, axis.to);
      read_rows(last, last + 1, 0, tail);
    }
  }

  /// `box` is sorted by storage stride.
  void read_box(std::vector<Axis> box, std::int64_t start, std::byte* out) const {
    std::erase_if(box, [](const Axis& axis) { return axis.size == 1; });
    std::size_t inner = 0;
    std::int64_t run = 1;
    for (; inner < box.size() && (box[inner].from - run) * width_ <= kBridgedGapBytes; ++inner) {
      run += (box[inner].size - 1) * box[inner].from;
    }
    std::vector<Axis> staged = box;
    std::int64_t staged_size = run;
    for (std::size_t dim = inner; dim < box.size(); ++dim) {
      staged[dim].from = staged_size;
      staged_size *= box[dim].size;
      if (staged_size * width_ > kStagingBytes) break;
    }
    if (staged_size * width_ > kStagingBytes) return read_halves(std::move(box), start, out);

    const Scratch staging(kStagingBytes);
    Buffer room = staging.buffer();
    read_runs(std::span(box).subspan(inner), start, run, room);
    strided_copy(std::move(staged), width_, staging.buffer().data(), out);
  }

  void read_halves(std::vector<Axis> box, std::int64_t start, std::byte* out) const {
    // Halving the outermost axis keeps runs long, but rearranging needs a few steps along the
    // axis that is innermost in the output.
    constexpr std::int64_t kFewestSteps = 64;
    std::size_t dim = box.size() - 1;
    if (dim > 0 && box[dim].to == 1 && box[dim].size <= kFewestSteps && box[dim - 1].from > 0) {
      --dim;
    }
    const Axis axis = box[dim];
    const std::int64_t half =
        axis.size > kFewestSteps ? (axis.size / 2 + 15) / 16 * 16 : axis.size / 2;
    box[dim].size = half;
    read_box(box, start, out);
    box[dim].size = axis.size - half;
    read_box(std::move(box), start + half * axis.from, out + half * axis.to * width_);
  }

  void read_runs(std::span<const Axis> outer, std::int64_t start, std::int64_t run,
                 Buffer& room) const {
    if (outer.empty()) {
      storage_->read(start * width_, room.first(run * width_));
      room = room.subspan(run * width_);
      return;
    }
    for (std::int64_t i = 0; i < outer.back().size; ++i) {
      read_runs(outer.first(outer.size() - 1), start + i * outer.back().from, run, room);
    }
  }

  SourcePtr storage_;
  std::int64_t width_;
  std::int64_t start_;
  /// Outermost first, without those of size 1, and with adjacent ones merged.
  std::vector<Axis> axes_;
};

}  // namespace

SourcePtr strided_source(const Tensor& tensor) {
  if (tensor.is_contiguous()) return slice_source(tensor.storage->bytes, tensor.extent());
  return std::make_shared<StridedSource>(tensor);
}

}  // namespace ckpt
