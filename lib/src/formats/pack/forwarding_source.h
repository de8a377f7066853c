#pragma once

#include <utility>

#include "ckpt/source.h"

namespace ckpt::ckz {

/// The bytes of another source, for a subclass that watches the reads.
class ForwardingSource : public Source {
 public:
  explicit ForwardingSource(SourcePtr inner) : Source(inner->size()), inner_(std::move(inner)) {}

  void read(std::uint64_t offset, Buffer out) const override { inner_->read(offset, out); }
  std::span<const SourcePtr> inputs() const override { return {&inner_, 1}; }

 private:
  SourcePtr inner_;
};

}  // namespace ckpt::ckz
