#include "ops/trim.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <mutex>
#include <numeric>

#include "core/bytes.h"
#include "io/parallel.h"
#include "io/pass.h"

namespace ckpt {
namespace {

/// A radix selection on the bits of the magnitudes, which sort as the magnitudes do.
class Selection {
 public:
  Selection(const SourcePtr& source, std::uint64_t keep, const RunOptions& run)
      : pass_({{source}}), run_{run.threads}, wanted_(keep) {}

  Cut find() {
    const std::uint64_t count = pass_.items().front().first->size() / sizeof(double);
    const std::uint64_t most_held = std::max<std::uint64_t>(count / 32, kDigits / 2);
    int shift = 63;
    for (std::uint64_t candidates = count; candidates > most_held;) {
      shift = std::max(shift - kDigitBits, 0);
      const Census census = take_census(shift);
      if (std::reduce(census.of_span.begin(), census.of_span.end()) < wanted_) return {};
      if (census.least == census.most) return among_equals(census);
      std::uint64_t digit = kDigits - 1;
      for (; census.of_digit[digit] < wanted_; --digit) wanted_ -= census.of_digit[digit];
      candidates = census.of_digit[digit];
      const std::uint64_t begin = (low_ >> shift >> kDigitBits << kDigitBits | digit) << shift;
      low_ = std::max(low_, begin);
      high_ = begin + ((std::uint64_t{1} << shift) - 1);
    }
    return among_few();
  }

 private:
  static constexpr int kDigitBits = 16;
  static constexpr std::uint64_t kDigits = 1 << kDigitBits;

  struct Census {
    std::vector<std::uint64_t> of_digit;
    std::vector<std::uint64_t> of_span;
    std::uint64_t least = UINT64_MAX;
    std::uint64_t most = 0;
  };

  /// Calls `visit(magnitude, index)` for what is still in the running.
  template <typename Visit>
  void for_each_candidate(Span& span, Visit visit) const {
    const std::uint64_t low = low_;
    const std::uint64_t reach = high_ - low_;
    while (const auto block = span.next()) {
      const Bytes bytes = block->first;
      for (std::size_t at = 0; at < bytes.size(); at += sizeof(double)) {
        const std::uint64_t magnitude = load<std::uint64_t>(&bytes[at]) & INT64_MAX;
        if (magnitude - low <= reach) {
          visit(magnitude, static_cast<std::int64_t>((block->offset + at) / sizeof(double)));
        }
      }
    }
  }

  Census take_census(int shift) const {
    Census census{.of_span = std::vector<std::uint64_t>(pass_.span_count())};
    std::vector<std::vector<std::uint64_t>> of_worker(thread_count(run_));
    std::mutex mutex;
    pass_.run(run_, [&](Span& span) {
      of_worker[span.worker].resize(kDigits);
      std::uint64_t* of_digit = of_worker[span.worker].data();
      std::uint64_t seen = 0;
      std::uint64_t least = UINT64_MAX;
      std::uint64_t most = 0;
      for_each_candidate(span, [&, of_digit, shift](std::uint64_t magnitude, std::int64_t) {
        ++of_digit[magnitude >> shift & (kDigits - 1)];
        ++seen;
        least = std::min(least, magnitude);
        most = std::max(most, magnitude);
      });
      const std::lock_guard lock(mutex);
      census.of_span[span.index] = seen;
      census.least = std::min(census.least, least);
      census.most = std::max(census.most, most);
    });
    for (std::vector<std::uint64_t>& counts : of_worker) {
      if (census.of_digit.empty()) counts.swap(census.of_digit);
      for (std::size_t digit = 0; digit < counts.size(); ++digit) {
        census.of_digit[digit] += counts[digit];
      }
    }
    return census;
  }

  /// Narrow floats have so few values that very many changes are equal.
  Cut among_equals(const Census& census) {
    std::size_t last_span = 0;
    for (; census.of_span[last_span] < wanted_; ++last_span) wanted_ -= census.of_span[last_span];
    Cut cut{std::bit_cast<double>(census.least)};
    pass_.run({1}, [&](Span& span) {
      if (span.index != last_span) return;
      for_each_candidate(span, [&](std::uint64_t, std::int64_t index) {
        if (--wanted_ == 0) cut.last = index;
      });
    });
    return cut;
  }

  Cut among_few() const {
    std::vector<Cut> candidates;
    std::mutex mutex;
    pass_.run(run_, [&](Span& span) {
      std::vector<Cut> found;
      for_each_candidate(span, [&](std::uint64_t magnitude, std::int64_t index) {
        found.push_back({std::bit_cast<double>(magnitude), index});
      });
      const std::lock_guard lock(mutex);
      candidates.insert(candidates.end(), found.begin(), found.end());
    });
    if (candidates.size() < wanted_) return {};
    const auto last = candidates.begin() + static_cast<std::ptrdiff_t>(wanted_ - 1);
    std::ranges::nth_element(candidates, last, [](const Cut& a, const Cut& b) {
      return a.least != b.least ? a.least > b.least : a.last < b.last;
    });
    return *last;
  }

  Pass pass_;
  RunOptions run_;
  /// How many of the candidates are kept.
  std::uint64_t wanted_;
  /// The candidates' range. Zero is outside it, since keeping a zero changes nothing.
  std::uint64_t low_ = 1;
  std::uint64_t high_ = std::bit_cast<std::uint64_t>(std::numeric_limits<double>::max());
};

}  // namespace

Cut cut_for_largest(const SourcePtr& source, std::uint64_t keep, const RunOptions& run) {
  return Selection(source, keep, run).find();
}

}  // namespace ckpt
