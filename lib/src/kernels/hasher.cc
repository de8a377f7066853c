#include "kernels/hasher.h"

#include <unordered_map>

#include "io/parallel.h"

namespace ckpt {

std::string Digest::hex() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : bytes()) {
    text += kDigits[std::to_integer<unsigned>(byte) >> 4];
    text += kDigits[std::to_integer<unsigned>(byte) & 15];
  }
  return text;
}

SpanHashes::SpanHashes(const Pass& pass, HasherFactory factory, const RunOptions& run)
    : pass_(pass), hashers_(thread_count(run)), spans_(pass.span_count()) {
  for (auto& hasher : hashers_) hasher = factory();
}

void SpanHashes::consume(Span& span, const std::function<void(const Block&)>& also) {
  Hasher& hasher = *hashers_.at(span.worker);
  while (const auto block = span.next()) {
    hasher.update(block->first);
    if (also) also(*block);
  }
  spans_[span.index] = hasher.finish();
}

Digest SpanHashes::of_item(std::size_t item) const {
  const Range spans = pass_.spans_of(item);
  for (std::size_t span = spans.begin; span < spans.end; ++span) {
    hashers_.front()->update(spans_[span].bytes());
  }
  return hashers_.front()->finish();
}

std::vector<Digest> chunked_digests(const std::vector<SourcePtr>& sources, HasherFactory factory,
                                    const RunOptions& run) {
  std::vector<Item> items;
  std::vector<std::size_t> item_of;
  // Tied weights are read once.
  std::unordered_map<const Source*, std::size_t> large;
  for (const SourcePtr& source : sources) {
    const bool is_large = source->size() > Pass::kSpanBytes;
    item_of.push_back(is_large ? large.try_emplace(source.get(), items.size()).first->second
                               : items.size());
    if (item_of.back() == items.size()) items.push_back({source});
  }
  const Pass pass(std::move(items));
  SpanHashes hashes(pass, factory, run);
  pass.run(run, [&](Span& span) { hashes.consume(span); });
  std::vector<Digest> digests(sources.size());
  for (std::size_t i = 0; i < digests.size(); ++i) digests[i] = hashes.of_item(item_of[i]);
  return digests;
}

}  // namespace ckpt
