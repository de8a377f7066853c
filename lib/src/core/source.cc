#include "ckpt/source.h"

#include <algorithm>

#include "core/bytes.h"

namespace ckpt {
namespace {

class MemorySource final : public Source {
 public:
  MemorySource(Bytes bytes, std::shared_ptr<const void> owner)
      : Source(bytes.size()), bytes_(bytes), owner_(std::move(owner)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    std::ranges::copy(bytes_.subspan(offset, out.size()), out.begin());
  }

 private:
  Bytes bytes_;
  std::shared_ptr<const void> owner_;
};

class SliceSource final : public Source {
 public:
  SliceSource(SourcePtr whole, Range range)
      : Source(range.size()), whole_(std::move(whole)), begin_(range.begin) {}

  void read(std::uint64_t offset, Buffer out) const override { whole_->read(begin_ + offset, out); }
  std::span<const SourcePtr> inputs() const override { return {&whole_, 1}; }

  SourcePtr slice(Range range) const {
    return slice_source(whole_, {begin_ + range.begin, begin_ + range.end});
  }

 private:
  SourcePtr whole_;
  std::uint64_t begin_;
};

class JoinedSource final : public Source {
 public:
  JoinedSource(std::vector<SourcePtr> pieces, std::vector<std::uint64_t> starts)
      : Source(starts.back()), pieces_(std::move(pieces)), starts_(std::move(starts)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    auto piece =
        static_cast<std::size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin()) - 1;
    for (; !out.empty(); ++piece) {
      const std::size_t count = std::min<std::uint64_t>(out.size(), starts_[piece + 1] - offset);
      pieces_[piece]->read(offset - starts_[piece], out.first(count));
      out = out.subspan(count);
      offset += count;
    }
  }
  std::span<const SourcePtr> inputs() const override { return pieces_; }

 private:
  std::vector<SourcePtr> pieces_;
  std::vector<std::uint64_t> starts_;
};

}  // namespace

Access Source::access() const {
  Access all;
  for (const SourcePtr& input : inputs()) {
    const Access one = input->access();
    all.sequential |= one.sequential;
    all.preferred_read = std::max(all.preferred_read, one.preferred_read);
    all.scratch_per_byte = std::max(all.scratch_per_byte, one.scratch_per_byte);
  }
  return all;
}

SourcePtr memory_source(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return memory_source(bytes_of(*owner), owner);
}

SourcePtr memory_source(Bytes bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemorySource>(bytes, std::move(owner));
}

SourcePtr slice_source(SourcePtr whole, Range range) {
  if (range.size() == whole->size()) return whole;
  // A file can ask for a chain of slices that is longer than the stack.
  if (const auto* slice = dynamic_cast<const SliceSource*>(whole.get())) return slice->slice(range);
  return std::make_shared<SliceSource>(std::move(whole), range);
}

SourcePtr joined_source(std::vector<SourcePtr> pieces) {
  if (pieces.size() == 1) return pieces.front();
  std::vector<std::uint64_t> starts{0};
  for (const SourcePtr& piece : pieces) starts.push_back(starts.back() + piece->size());
  return std::make_shared<JoinedSource>(std::move(pieces), std::move(starts));
}

}  // namespace ckpt
