#include "io/pass.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_set>

#include "ckpt/tensor.h"
#include "core/bytes.h"
#include "io/parallel.h"

namespace ckpt {
namespace {

/// Two of these fit in a core's L2 cache.
constexpr std::uint64_t kBlockBytes = 128 << 10;
/// What all threads together may hold, and what each needs besides the long reads of some sources.
constexpr std::uint64_t kBufferBudget = 50 << 20;
constexpr std::uint64_t kThreadOverhead = 1 << 20;
/// What a span costs beyond its bytes, for balancing batches of tiny ones.
constexpr std::uint64_t kSpanOverhead = 4 << 10;

std::uint64_t read_size(const Access& access, const Item& item, unsigned threads) {
  const std::uint64_t share = (kBufferBudget / threads - kThreadOverhead) / (item.second ? 2 : 1);
  const std::uint64_t wanted =
      std::min(access.preferred_read, share / (1 + access.scratch_per_byte));
  return std::max<std::uint64_t>(wanted / kBlockBytes, 1) * kBlockBytes;
}

/// How much of an item one worker should read without a break.
std::uint64_t stretch(const Item& item, unsigned threads) {
  std::uint64_t longest = 0;
  for (const Source* source : {item.first.get(), item.second.get()}) {
    if (source == nullptr) continue;
    const Access access = source->access();
    longest = std::max(longest, access.sequential ? UINT64_MAX : read_size(access, item, threads));
  }
  return longest;
}

/// Sharing the budget among many threads makes long reads short, which costs more than it gains.
unsigned useful_threads(const std::vector<Item>& items, unsigned threads) {
  constexpr unsigned kMostForLongReads = 6;
  if (threads <= kMostForLongReads) return threads;
  std::uint64_t total = 0;
  std::uint64_t starved = 0;
  for (const Item& item : items) {
    total += item.first->size();
    if (item.first->size() > kBlockBytes &&
        stretch(item, kMostForLongReads) > stretch(item, threads)) {
      starved += item.first->size();
    }
  }
  return starved > total / 4 ? kMostForLongReads : threads;
}

}  // namespace

Bytes Span::Window::from(std::uint64_t offset, std::uint64_t limit) {
  if (offset >= held.end) {
    const Range wanted{offset, std::min(limit, offset + read_size)};
    held = {};
    source->read(offset, memory.take(wanted.size()));
    held = wanted;
  }
  return memory.take(held.size()).subspan(offset - held.begin);
}

std::optional<Block> Span::next() {
  if (position_ == range.end) return std::nullopt;
  // Reads and spans are multiples of a block, so a window never ends inside one.
  const std::size_t size = std::min(range.end - position_, kBlockBytes);
  Block block{position_, windows_[0].from(position_, limit_).first(size)};
  if (windows_[1].source != nullptr) block.second = windows_[1].from(position_, limit_).first(size);
  position_ += size;
  return block;
}

Pass::Pass(std::vector<Item> items, std::uint64_t span_bytes)
    : items_(std::move(items)), span_bytes_(span_bytes), first_span_{0} {
  first_span_.reserve(items_.size() + 1);
  for (const Item& item : items_) {
    const std::uint64_t size = item.first->size();
    first_span_.push_back(first_span_.back() + (size == 0 ? 1 : (size - 1) / span_bytes_ + 1));
  }
}

Range Pass::range_of(std::size_t item, std::size_t span) const {
  const std::uint64_t begin = (span - first_span_[item]) * span_bytes_;
  return {begin, begin + std::min(items_[item].first->size() - begin, span_bytes_)};
}

std::vector<Pass::Batch> Pass::make_batches(unsigned threads) const {
  std::vector<Batch> batches;
  std::uint64_t cost = kSpanBytes;
  for (std::size_t item = 0; item < items_.size(); ++item) {
    const Range spans = spans_of(item);
    const std::uint64_t together =
        spans.size() == 1
            ? 1
            : std::max<std::uint64_t>(stretch(items_[item], threads) / span_bytes_, 1);
    for (std::size_t span = spans.begin; span < spans.end; ++span) {
      if (cost >= kSpanBytes && (span - spans.begin) % together == 0) {
        batches.push_back({item, {span, span}});
        cost = 0;
      }
      cost += range_of(item, span).size() + kSpanOverhead;
      ++batches.back().spans.end;
    }
  }
  return batches;
}

/// Points the windows of `span` at its item.
void Pass::aim(Span& span, const Batch& batch, unsigned threads) const {
  const Item& item = items_[span.item];
  span.limit_ = range_of(span.item, std::min(batch.spans.end, spans_of(span.item).end) - 1).end;
  span.windows_[0].source = item.first.get();
  span.windows_[1].source = item.second.get();
  for (Span::Window& window : span.windows_) {
    window.held = {};
    const bool is_long = window.source != nullptr && window.source->size() > kBlockBytes;
    window.read_size = is_long ? read_size(window.source->access(), item, threads) : kBlockBytes;
  }
}

void Pass::read_spans(const RunOptions& options, const Visit& visit,
                      const OnDamage& on_damage) const {
  const unsigned threads = useful_threads(items_, thread_count(options));
  const std::vector<Batch> batches = make_batches(threads);
  std::uint64_t total = 0;
  for (const Item& item : items_) total += item.first->size();
  std::uint64_t done = 0;
  std::mutex mutex;
  std::vector<Span> spans(threads);

  parallel_for(batches.size(), threads, [&](std::size_t number, unsigned worker) {
    const Batch& batch = batches[number];
    // A local copy keeps the workers off each other's cache lines.
    Span span = std::move(spans[worker]);
    span.worker = worker;
    span.item = batch.first_item;
    std::uint64_t bytes = 0;
    for (span.index = batch.spans.begin; span.index < batch.spans.end; ++span.index) {
      const bool begins_item = span.index == first_span_[span.item + 1];
      if (begins_item) ++span.item;
      if (begins_item || span.index == batch.spans.begin) aim(span, batch, threads);
      span.range = range_of(span.item, span.index);
      span.position_ = span.range.begin;
      span.ends_batch = span.index + 1 == batch.spans.end;
      bytes += span.range.size();
      try {
        visit(span);
      } catch (const Error& error) {
        if (!on_damage || error.fault() != Fault::damaged) throw;
        const std::lock_guard lock(mutex);
        on_damage(span.item, error);
      }
    }
    spans[worker] = std::move(span);
    if (options.progress) {
      const std::lock_guard lock(mutex);
      options.progress(done += bytes, total);
    }
  });
  Scratch::release_pool();
}

/// A view reads only part of its record, but the CRC covers all of it: read the rest.
void Pass::complete_checks(const RunOptions& options, const OnDamage& on_damage) const {
  std::vector<Item> rest;
  std::vector<std::size_t> owners;
  std::unordered_set<const Source*> incomplete;
  std::unordered_set<const Source*> leaves;
  std::size_t item = 0;
  const std::function<void(const SourcePtr&)> examine = [&](const SourcePtr& source) {
    if (!source || incomplete.contains(source.get())) return;
    for (const Range& range : source->unchecked()) {
      incomplete.insert(source.get());
      rest.push_back({slice_source(source, range)});
      owners.push_back(item);
    }
    if (source->inputs().empty()) leaves.insert(source.get());
    for (const SourcePtr& input : source->inputs()) examine(input);
  };
  for (; item < items_.size(); ++item) {
    examine(items_[item].first);
    examine(items_[item].second);
  }
  if (!rest.empty()) {
    const OnDamage tell_owner = [&](std::size_t gap, const Error& error) {
      on_damage(owners[gap], error);
    };
    Pass(std::move(rest)).read_spans(options, drain, on_damage ? tell_owner : OnDamage());
  }
  for (const Source* leaf : leaves) leaf->confirm_unchanged();
}

void Pass::run(const RunOptions& options, const Visit& visit, const OnDamage& on_damage) const {
  read_spans(options, visit, on_damage);
  complete_checks(options, on_damage);
}

void Pass::drain(Span& span) {
  while (span.next()) {
  }
}

void read_into(const SourcePtr& source, Buffer out, const RunOptions& run) {
  if (out.size() != source->size()) {
    throw Error(Fault::usage, "read_into: the buffer has the wrong size");
  }
  Pass({{source}}).run(run, [&](Span& span) {
    while (const auto block = span.next()) {
      std::ranges::copy(block->first, out.subspan(block->offset).begin());
    }
  });
}

std::string read_all(const SourcePtr& source, const RunOptions& run) {
  std::string bytes(source->size(), '\0');
  read_into(source, buffer_of(bytes), run);
  return bytes;
}

}  // namespace ckpt
