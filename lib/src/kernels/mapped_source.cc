#include "kernels/mapped_source.h"

#include <algorithm>

#include "io/scratch.h"
#include "kernels/convert.h"

namespace ckpt {
namespace {

class MappedSource final : public Source {
 public:
  MappedSource(SourcePtr input, std::size_t in_width, std::size_t out_width, ElementMap map)
      : Source(input->size() / in_width * out_width),
        input_(std::move(input)),
        in_width_(in_width),
        out_width_(out_width),
        map_(std::move(map)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    const std::uint64_t first = offset / out_width_;
    const std::size_t count = (offset + out.size() + out_width_ - 1) / out_width_ - first;
    if (count * out_width_ != out.size()) {
      const Scratch whole(count * out_width_);
      read(first * out_width_, whole.buffer());
      std::ranges::copy(whole.buffer().subspan(offset % out_width_, out.size()), out.begin());
    } else if (in_width_ == out_width_) {
      input_->read(offset, out);
      map_(out, out);
    } else {
      const Scratch in(count * in_width_);
      input_->read(first * in_width_, in.buffer());
      map_(in.buffer(), out);
    }
  }

  std::span<const SourcePtr> inputs() const override { return {&input_, 1}; }

  Access access() const override {
    Access access = Source::access();
    if (in_width_ != out_width_) {
      access.preferred_read = access.preferred_read / in_width_ * out_width_;
      access.scratch_per_byte =
          ((access.scratch_per_byte + 1) * in_width_ + out_width_ - 1) / out_width_;
    }
    return access;
  }

 private:
  SourcePtr input_;
  std::size_t in_width_;
  std::size_t out_width_;
  ElementMap map_;
};

}  // namespace

SourcePtr mapped_source(SourcePtr input, std::size_t in_width, std::size_t out_width,
                        ElementMap map) {
  return std::make_shared<MappedSource>(std::move(input), in_width, out_width, std::move(map));
}

SourcePtr byte_swapped_source(SourcePtr input, std::size_t width) {
  if (width == 1) return input;
  return mapped_source(std::move(input), width, width,
                       [width](Bytes, Buffer words) { swap_bytes(width, words); });
}

}  // namespace ckpt
