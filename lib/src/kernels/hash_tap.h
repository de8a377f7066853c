#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "kernels/hasher.h"

namespace ckpt {

/// Passes a source's bytes on and, once started, hashes them in passing. A blend's inputs can then
/// be fingerprinted without being read a second time.
class HashTap final : public Source {
 public:
  /// `source` itself, if it is too small for that to matter.
  static SourcePtr on(SourcePtr source);
  explicit HashTap(SourcePtr source) : Source(source->size()), source_(std::move(source)) {}

  /// No read may be under way.
  void start() const;
  /// As `chunked_digests` with XXH3-128. Nothing unless every span has been read front to back.
  std::optional<Digest> digest() const;

  void read(std::uint64_t offset, Buffer out) const override;
  std::span<const SourcePtr> inputs() const override { return {&source_, 1}; }

 private:
  struct SpanState {
    std::mutex mutex;
    std::uint64_t hashed = 0;
    std::unique_ptr<Hasher> hasher;
    std::optional<Digest> digest;
  };

  SourcePtr source_;
  mutable std::vector<SpanState> spans_;
};

}  // namespace ckpt
