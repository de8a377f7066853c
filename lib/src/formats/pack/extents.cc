#include "formats/pack/extents.h"

namespace ckpt::ckz {
namespace {

class GatheredSource final : public Source {
 public:
  GatheredSource(SourcePtr other, Extents extents)
      : Source(extents.size()), other_(std::move(other)), extents_(std::move(extents)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    extents_.resolve({offset, offset + out.size()}, [&](Range target) {
      other_->read(target.begin, out.first(target.size()));
      out = out.subspan(target.size());
    });
  }
  std::span<const SourcePtr> inputs() const override { return {&other_, 1}; }

 private:
  SourcePtr other_;
  Extents extents_;
};

}  // namespace

void Extents::append(Range target) {
  if (target.size() == 0) return;
  if (count() == 0 || this->target(count() - 1).end != target.begin) {
    targets_.push_back(target.begin);
    starts_.push_back(size());
  }
  starts_.back() += target.size();
}

SourcePtr gathered_source(SourcePtr other, Extents extents) {
  return std::make_shared<GatheredSource>(std::move(other), std::move(extents));
}

}  // namespace ckpt::ckz
