#include "kernels/mapped_source.h"

#include <algorithm>

#include "io/scratch.h"
#include "kernels/convert.h"

namespace ckpt {
namespace {

/// A map that shrinks its input more than float64 to float8 does reads it in several steps.
constexpr std::size_t kMostShrinking = 8;

class MappedSource final : public Source {
 public:
  MappedSource(SourcePtr input, std::size_t in_width, std::size_t out_width, ElementMap map)
      : Source(input->size() / in_width * out_width),
        input_(std::move(input)),
        in_width_(in_width),
        out_width_(out_width),
        map_(std::move(map)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    if (out.empty()) return input_->read(0, out);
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
      const std::size_t step = std::max<std::size_t>(kMostShrinking * out.size() / in_width_, 1);
      for (std::size_t done = 0; done < count; done += step) {
        const std::size_t now = std::min(step, count - done);
        const Scratch in(now * in_width_);
        input_->read((first + done) * in_width_, in.buffer());
        map_(in.buffer(), out.subspan(done * out_width_, now * out_width_));
      }
    }
  }

  std::span<const SourcePtr> inputs() const override { return {&input_, 1}; }

  Access access() const override {
    Access access = Source::access();
    if (in_width_ != out_width_) {
      access.preferred_read = access.preferred_read / in_width_ * out_width_;
      const std::size_t shrinking =
          std::min((in_width_ + out_width_ - 1) / out_width_, kMostShrinking);
      access.scratch_per_byte = (access.scratch_per_byte + 1) * shrinking;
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
