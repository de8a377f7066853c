#include "formats/pack/plan.h"

#include <map>
#include <tuple>

#include "formats/pack/limits.h"

namespace ckpt::ckz {
namespace {

/// A region below this shares a chunk with others, which saves a code table and a row of the index.
constexpr std::uint64_t kSmallRegion = 4 << 10;

/// Damage to a chunk takes all of its tensors, so they are pooled only as far as their number asks.
std::uint64_t pool_size(const std::vector<Region>& regions) {
  constexpr std::uint64_t kPools = 64;
  constexpr std::uint64_t kLargestPool = 32 << 10;
  std::uint64_t total = 0;
  for (const Region& region : regions) {
    if (region.range.size() < kSmallRegion) total += region.range.size();
  }
  return std::min(total / kPools, kLargestPool);
}

/// The store holds the structure, then the small regions by kind, then the large ones.
class Planner {
 public:
  Planner(const SourcePtr& file, const std::vector<Region>& regions,
          const std::vector<Match>& matches)
      : file_(file), regions_(regions), matches_(matches), starts_(regions.size()) {}

  Plan finish() && {
    add_structure();
    add_small_regions();
    for (std::size_t i = 0; i < regions_.size(); ++i) {
      if (!matches_[i].twin && !is_small(i)) add_large_region(i);
    }
    map_original();
    plan_.store = joined_source(std::move(pieces_));
    return std::move(plan_);
  }

 private:
  std::uint64_t size() const { return plan_.partners.size(); }
  bool is_small(std::size_t i) const { return regions_[i].range.size() < kSmallRegion; }

  /// What lies before region `i`, or after the last.
  Range gap(std::size_t i) const {
    return {i == 0 ? 0 : regions_[i - 1].range.end,
            i == regions_.size() ? file_->size() : regions_[i].range.begin};
  }

  /// How much of a region its partner covers.
  std::uint64_t covered(std::size_t i) const {
    const Region* partner = matches_[i].partner;
    return partner == nullptr ? 0 : std::min(partner->range.size(), regions_[i].range.size());
  }

  void add_piece(SourcePtr bytes, const Region* partner) {
    const std::uint64_t begin = partner != nullptr ? partner->range.begin : size();
    plan_.partners.append({begin, begin + bytes->size()});
    pieces_.push_back(std::move(bytes));
  }

  void add_region(std::size_t i) {
    starts_[i] = size();
    add_piece(regions_[i].bytes, matches_[i].partner);
  }

  /// Makes chunks of the store from the last cut to `end`.
  void cut(std::uint64_t end, std::optional<Element> element, bool has_partner) {
    std::uint64_t begin = plan_.cuts.empty() ? 0 : plan_.cuts.back().range.end;
    for (; begin < end; begin += kChunkBytes) {
      plan_.cuts.push_back({{begin, std::min(begin + kChunkBytes, end)}, element, has_partner});
    }
  }

  void add_structure() {
    Extents gaps;
    for (std::size_t i = 0; i <= regions_.size(); ++i) gaps.append(gap(i));
    add_piece(gathered_source(file_, std::move(gaps)), nullptr);
    cut(size(), std::nullopt, false);
  }

  void add_small_regions() {
    std::map<std::tuple<Element, bool, bool>, std::vector<std::size_t>> kinds;
    for (std::size_t i = 0; i < regions_.size(); ++i) {
      if (matches_[i].twin || !is_small(i)) continue;
      const bool has_partner = covered(i) == regions_[i].range.size();
      kinds[{regions_[i].element, has_partner, matches_[i].looks_unchanged}].push_back(i);
    }
    const std::uint64_t full = pool_size(regions_);
    for (const auto& [kind, members] : kinds) {
      std::uint64_t begin = size();
      for (const std::size_t i : members) {
        add_region(i);
        if (size() - begin < full && i != members.back()) continue;
        cut(size(), std::get<0>(kind), std::get<1>(kind));
        begin = size();
      }
    }
  }

  void add_large_region(std::size_t i) {
    add_region(i);
    cut(starts_[i] + covered(i), regions_[i].element, true);
    cut(size(), regions_[i].element, false);
  }

  void map_original() {
    std::uint64_t structure = 0;
    for (std::size_t i = 0;; ++i) {
      plan_.original.append({structure, structure + gap(i).size()});
      structure += gap(i).size();
      if (i == regions_.size()) return;
      const std::uint64_t start = starts_[matches_[i].twin.value_or(i)];
      plan_.original.append({start, start + regions_[i].range.size()});
    }
  }

  const SourcePtr& file_;
  const std::vector<Region>& regions_;
  const std::vector<Match>& matches_;
  /// Where each region begins in the store.
  std::vector<std::uint64_t> starts_;
  std::vector<SourcePtr> pieces_;
  Plan plan_;
};

}  // namespace

Plan plan_chunks(const SourcePtr& file, const std::vector<Region>& regions,
                 const std::vector<Match>& matches) {
  return Planner(file, regions, matches).finish();
}

}  // namespace ckpt::ckz
