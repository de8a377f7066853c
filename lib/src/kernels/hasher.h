#pragma once

#include <memory>
#include <vector>

#include "ckpt/digest.h"
#include "io/pass.h"

namespace ckpt {

class Hasher {
 public:
  virtual ~Hasher() = default;
  virtual void update(Bytes bytes) = 0;
  /// Also starts the next hash.
  virtual Digest finish() = 0;
};

/// Each is in a file of its own, so that only a program that uses SHA-256 loads OpenSSL.
using HasherFactory = std::unique_ptr<Hasher> (*)();
std::unique_ptr<Hasher> xxh128_hasher();
std::unique_ptr<Hasher> sha256_hasher();

/// Hashes the spans of a pass, each on its own, so that one huge item uses every core.
class SpanHashes {
 public:
  SpanHashes(const Pass& pass, HasherFactory factory, const RunOptions& run);

  /// Reads all of `span`, and shows each block to `also` if there is one.
  void consume(Span& span, const std::function<void(const Block&)>& also = {});
  const Digest& of_span(std::size_t index) const { return spans_[index]; }
  /// The hash of the hashes of an item's spans. Call it once the pass is over.
  Digest of_item(std::size_t item) const;

 private:
  const Pass& pass_;
  std::vector<std::unique_ptr<Hasher>> hashers_;
  std::vector<Digest> spans_;
};

/// `SpanHashes::of_item` for each source.
std::vector<Digest> chunked_digests(const std::vector<SourcePtr>& sources, HasherFactory factory,
                                    const RunOptions& run);

}  // namespace ckpt
