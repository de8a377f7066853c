#include "kernels/hash_tap.h"

#include <algorithm>

namespace ckpt {

SourcePtr HashTap::on(SourcePtr source) {
  constexpr std::uint64_t kWorthTapping = 64 << 10;
  if (source->size() < kWorthTapping) return source;
  return std::make_shared<HashTap>(std::move(source));
}

void HashTap::start() const {
  spans_ = std::vector<SpanState>((size() + Pass::kSpanBytes - 1) / Pass::kSpanBytes);
}

std::optional<Digest> HashTap::digest() const {
  const auto hasher = xxh128_hasher();
  for (const SpanState& span : spans_) {
    if (!span.digest) return std::nullopt;
    hasher->update(span.digest->bytes());
  }
  return hasher->finish();
}

void HashTap::read(std::uint64_t offset, Buffer out) const {
  source_->read(offset, out);
  while (!spans_.empty() && !out.empty()) {
    const std::uint64_t within = offset % Pass::kSpanBytes;
    const Bytes piece = out.first(std::min<std::uint64_t>(out.size(), Pass::kSpanBytes - within));
    SpanState& span = spans_[offset / Pass::kSpanBytes];
    offset += piece.size();
    out = out.subspan(piece.size());

    const std::lock_guard lock(span.mutex);
    if (within != span.hashed) continue;
    if (within == 0) span.hasher = xxh128_hasher();
    span.hasher->update(piece);
    span.hashed += piece.size();
    if (span.hashed == Pass::kSpanBytes || offset == size()) {
      span.digest = span.hasher->finish();
      span.hasher.reset();
    }
  }
}

}  // namespace ckpt
