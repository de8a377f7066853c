#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "ckpt/error.h"
#include "ckpt/run.h"
#include "ckpt/source.h"
#include "io/scratch.h"

namespace ckpt {

/// One source to read, or two of one size to read in step.
struct Item {
  SourcePtr first;
  SourcePtr second;
};

/// Bytes of an item, small enough to stay in cache. They begin on an element boundary, are aligned
/// for any element type, and last until the next block is asked for.
struct Block {
  std::uint64_t offset = 0;
  Bytes first;
  Bytes second;
};

/// The part of an item that one thread reads, front to back. Where spans begin and end depends on
/// sizes alone, so results that are combined span by span are the same for any thread count.
class Span {
 public:
  std::size_t item = 0;
  /// Its number among all spans of the pass.
  std::size_t index = 0;
  Range range;
  unsigned worker = 0;
  /// Whether this worker's next span will be somewhere else.
  bool ends_batch = false;

  std::optional<Block> next();

 private:
  friend class Pass;

  /// What has been read ahead of one source.
  struct Window {
    const Source* source = nullptr;
    std::uint64_t read_size = 0;
    Range held;
    WorkBuffer memory;

    Bytes from(std::uint64_t offset, std::uint64_t limit);
  };

  std::array<Window, 2> windows_;
  std::uint64_t position_ = 0;
  /// How far this worker will read in this item.
  std::uint64_t limit_ = 0;
};

/// The pipeline through which every consumer pulls tensor data. It splits large items across
/// threads, batches small ones, bounds memory, reports progress and completes the CRC checks of all
/// that it touched.
class Pass {
 public:
  /// Digests are built from spans of this size, so it is part of their specification.
  static constexpr std::uint64_t kSpanBytes = 4 << 20;
  /// As a span size: each item is one span.
  static constexpr std::uint64_t kWholeItems = UINT64_MAX;

  using Visit = std::function<void(Span&)>;
  using OnDamage = std::function<void(std::size_t item, const Error&)>;

  explicit Pass(std::vector<Item> items, std::uint64_t span_bytes = kSpanBytes);

  const std::vector<Item>& items() const { return items_; }
  std::size_t span_count() const { return first_span_.back(); }
  /// The indices of an item's spans. An empty item has one.
  Range spans_of(std::size_t item) const { return {first_span_[item], first_span_[item + 1]}; }

  /// Calls `visit` once for each span, from several threads. Damage is thrown, unless there is an
  /// `on_damage`: that is then told, by one thread at a time, and the pass goes on.
  void run(const RunOptions& options, const Visit& visit, const OnDamage& on_damage = {}) const;

  /// Turns a result for each span into one for each item, adding them up in order.
  template <typename Result, typename Add>
  std::vector<Result> sum_by_item(std::vector<Result> results, Add add) const {
    for (std::size_t item = 0; item < items_.size(); ++item) {
      const Range spans = spans_of(item);
      results[item] = results[spans.begin];
      for (std::size_t span = spans.begin + 1; span < spans.end; ++span) {
        add(results[item], results[span]);
      }
    }
    results.resize(items_.size());
    return results;
  }

  /// A `Visit` that only reads.
  static void drain(Span& span);

 private:
  /// Consecutive spans that one worker takes at once.
  struct Batch {
    std::size_t first_item = 0;
    Range spans;
  };

  Range range_of(std::size_t item, std::size_t span) const;
  std::vector<Batch> make_batches(unsigned threads) const;
  void aim(Span& span, const Batch& batch, unsigned threads) const;
  void read_spans(const RunOptions& options, const Visit& visit, const OnDamage& on_damage) const;
  void complete_checks(const RunOptions& options, const OnDamage& on_damage) const;

  std::vector<Item> items_;
  std::uint64_t span_bytes_;
  std::vector<std::size_t> first_span_;
};

}  // namespace ckpt
