#include "io/crc_ledger.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "io/crc.h"

namespace ckpt {

struct CrcLedger::Pieces {
  std::mutex mutex;
  /// The ranges that some thread has taken on, as begin -> end. No two touch.
  std::map<std::uint64_t, std::uint64_t> claimed;
  std::atomic<bool> has_claims = false;
  std::uint64_t summed_bytes = 0;
  std::uint32_t sum = 0;

  std::vector<Range> gaps_in(Range range) const {
    std::vector<Range> gaps;
    auto next = claimed.upper_bound(range.begin);
    if (next != claimed.begin()) range.begin = std::max(range.begin, std::prev(next)->second);
    for (; next != claimed.end() && next->first < range.end; ++next) {
      gaps.push_back({range.begin, next->first});
      range.begin = next->second;
    }
    if (range.begin < range.end) gaps.push_back(range);
    return gaps;
  }

  void claim(Range gap) {
    has_claims = true;
    if (const auto after = claimed.find(gap.end); after != claimed.end()) {
      gap.end = after->second;
      claimed.erase(after);
    }
    const auto next = claimed.upper_bound(gap.begin);
    if (next != claimed.begin() && std::prev(next)->second == gap.begin) {
      std::prev(next)->second = gap.end;
    } else {
      claimed.emplace(gap.begin, gap.end);
    }
  }
};

CrcLedger::~CrcLedger() { delete pieces_.load(); }

CrcLedger::Pieces& CrcLedger::pieces() {
  if (pieces_ == nullptr) {
    auto fresh = std::make_unique<Pieces>();
    Pieces* none = nullptr;
    if (pieces_.compare_exchange_strong(none, fresh.get())) return *fresh.release();
  }
  return *pieces_;
}

bool CrcLedger::note(std::uint64_t offset, Bytes bytes) {
  if (verdict_ == Verdict::open) {
    if (bytes.size() == size_) {
      verdict_ = crc32_of(bytes) == expected_ ? Verdict::good : Verdict::bad;
    } else if (!bytes.empty()) {
      note_piece(offset, bytes);
    }
  }
  return verdict_ != Verdict::bad;
}

void CrcLedger::note_piece(std::uint64_t offset, Bytes bytes) {
  Pieces& all = pieces();
  const Range range{offset, offset + bytes.size()};
  // Keeping books on the scraps of a strided read costs more than reading them again later.
  // That later read may end in a scrap too, so one that reaches the end of a gap counts.
  constexpr std::size_t kWorthNoting = 16 << 10;
  const bool is_scrap = range.size() < kWorthNoting && range.end != size_;
  if (is_scrap && !all.has_claims) return;
  std::unique_lock lock(all.mutex);
  if (is_scrap && !all.claimed.contains(range.end)) return;
  const std::vector<Range> gaps = all.gaps_in(range);
  for (const Range& gap : gaps) all.claim(gap);
  lock.unlock();

  for (const Range& gap : gaps) {
    const std::uint32_t share =
        crc32_share(crc32_of(bytes.subspan(gap.begin - offset, gap.size())), size_ - gap.end);
    const std::lock_guard again(all.mutex);
    all.sum ^= share;
    all.summed_bytes += gap.size();
    if (all.summed_bytes == size_) verdict_ = all.sum == expected_ ? Verdict::good : Verdict::bad;
  }
}

std::vector<Range> CrcLedger::missing() const {
  Pieces* all = pieces_;
  if (verdict_ != Verdict::open || all == nullptr) return {};
  const std::lock_guard lock(all->mutex);
  return all->gaps_in({0, size_});
}

}  // namespace ckpt
