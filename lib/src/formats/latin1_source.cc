#include "formats/latin1_source.h"

#include <algorithm>

#include "core/bytes.h"
#include "formats/pickle_builtins.h"
#include "io/scratch.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kPageBytes = 64 << 10;

/// The text of a page, and the byte after it, which may finish its last code point.
std::string_view read_page(const Source& utf8, std::uint64_t page, Buffer room) {
  const Buffer bytes = room.first(std::min(kPageBytes + 1, utf8.size() - page * kPageBytes));
  utf8.read(page * kPageBytes, bytes);
  std::string_view text = text_of(bytes);
  const auto continues = [](char c) { return (c & 0xC0) == 0x80; };
  if (text.size() > kPageBytes && !continues(text.back())) text.remove_suffix(1);
  if (continues(text.front())) text.remove_prefix(1);
  return text;
}

class Latin1Source final : public Source {
 public:
  Latin1Source(SourcePtr utf8, std::vector<std::uint64_t> starts)
      : Source(starts.back()), utf8_(std::move(utf8)), starts_(std::move(starts)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    const Scratch room(kPageBytes + 1);
    const Scratch decoded(kPageBytes + 1);
    for (std::size_t page = std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
         !out.empty(); ++page) {
      const Buffer bytes = decoded.buffer().first(starts_[page + 1] - starts_[page]);
      pickle::decode_latin1(read_page(*utf8_, page, room.buffer()), bytes);
      const Bytes wanted = bytes.subspan(offset - starts_[page]);
      const std::size_t count = std::min(wanted.size(), out.size());
      std::copy_n(wanted.begin(), count, out.begin());
      out = out.subspan(count);
      offset += count;
    }
  }

  std::span<const SourcePtr> inputs() const override { return {&utf8_, 1}; }
  Access access() const override { return {.preferred_read = 16 * kPageBytes}; }

 private:
  SourcePtr utf8_;
  /// Where each page's bytes begin, and then the size.
  std::vector<std::uint64_t> starts_;
};

}  // namespace

SourcePtr latin1_source(SourcePtr utf8) {
  const Scratch room(kPageBytes + 1);
  std::vector<std::uint64_t> starts{0};
  for (std::uint64_t page = 0; page * kPageBytes < utf8->size(); ++page) {
    starts.push_back(starts.back() + pickle::latin1_size(read_page(*utf8, page, room.buffer())));
  }
  return std::make_shared<Latin1Source>(std::move(utf8), std::move(starts));
}

}  // namespace ckpt
