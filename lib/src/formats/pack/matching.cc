#include "formats/pack/matching.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>

#include "core/bytes.h"
#include "io/parallel.h"
#include "kernels/hasher.h"

namespace ckpt::ckz {
namespace {

/// Sharing less than this saves less than the extents cost.
constexpr std::uint64_t kSmallestShared = 128;

/// Regions that are equal have equal samples, and others seldom do.
std::vector<std::uint64_t> samples_of(const std::vector<Region>& regions, std::uint64_t smallest,
                                      const RunOptions& run) {
  constexpr std::uint64_t kSampleBytes = 1024;
  std::vector<std::uint64_t> samples(regions.size());
  parallel_for(regions.size(), thread_count(run), [&](std::size_t i, unsigned) {
    const std::uint64_t size = regions[i].range.size();
    if (size < smallest) return;
    const std::uint64_t count = std::min(size, kSampleBytes);
    samples[i] = checksum(bytes_of(peek(*regions[i].bytes, (size - count) / 2, count))) + size;
  });
  return samples;
}

/// Finds a region of the base by its path, or by as much of the path's end as fits: a fine-tune
/// often has its base's keys under `model.` or `module.`.
class PathFinder {
 public:
  explicit PathFinder(const std::vector<Region>& base) {
    by_ending_.reserve(base.size());
    for (const Region& region : base) {
      by_path_.emplace(region.path, &region);
      by_ending_.push_back(&region);
    }
    std::ranges::stable_sort(by_ending_, comes_before);
  }

  const Region* partner_of(const Region& region) const {
    const Region* best = nullptr;
    std::ptrdiff_t longest = 0;
    const auto consider = [&](const Region* other) {
      if (kind_of(*other) != kind_of(region)) return;
      const std::string& path = region.path;
      const std::ptrdiff_t common =
          std::mismatch(path.rbegin(), path.rend(), other->path.rbegin(), other->path.rend())
              .first -
          path.rbegin();
      if (common > longest) std::tie(best, longest) = std::pair(other, common);
    };
    const auto next = std::ranges::lower_bound(by_ending_, &region, comes_before);
    if (next != by_ending_.end()) consider(*next);
    if (next != by_ending_.begin()) consider(*std::prev(next));
    if (best != nullptr && best->path == region.path) return best;
    // The same path with another size, as when a vocabulary has grown.
    const auto named = by_path_.find(region.path);
    return named != by_path_.end() && named->second->element == region.element ? named->second
                                                                               : best;
  }

 private:
  static std::pair<std::uint64_t, Element> kind_of(const Region& region) {
    return {region.range.size(), region.element};
  }

  static bool comes_before(const Region* a, const Region* b) {
    if (kind_of(*a) != kind_of(*b)) return kind_of(*a) < kind_of(*b);
    return std::lexicographical_compare(a->path.rbegin(), a->path.rend(), b->path.rbegin(),
                                        b->path.rend());
  }

  std::unordered_map<std::string_view, const Region*> by_path_;
  std::vector<const Region*> by_ending_;
};

void find_partners(const std::vector<Region>& regions, const std::vector<std::uint64_t>& samples,
                   const std::vector<Region>& base, const RunOptions& run,
                   std::vector<Match>& matches) {
  const std::vector<std::uint64_t> base_samples = samples_of(base, 0, run);
  std::unordered_map<std::uint64_t, const Region*> by_sample;
  for (std::size_t i = 0; i < base.size(); ++i) by_sample.emplace(base_samples[i], &base[i]);
  const PathFinder finder(base);
  for (std::size_t i = 0; i < regions.size(); ++i) {
    Match& match = matches[i];
    match.partner = finder.partner_of(regions[i]);
    match.looks_unchanged =
        match.partner != nullptr && base_samples[match.partner - base.data()] == samples[i];
    const auto alike = by_sample.find(samples[i]);
    if (!match.looks_unchanged && alike != by_sample.end() &&
        alike->second->element == regions[i].element) {
      match = {.partner = alike->second, .looks_unchanged = true};
    }
  }
}

void find_twins(const std::vector<Region>& regions, const std::vector<std::uint64_t>& samples,
                const RunOptions& run, std::vector<Match>& matches) {
  std::unordered_map<std::uint64_t, std::size_t> uses;
  for (const std::uint64_t sample : samples) ++uses[sample];
  std::vector<std::size_t> suspects;
  std::vector<SourcePtr> sources;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    if (regions[i].range.size() < kSmallestShared || uses[samples[i]] == 1) continue;
    suspects.push_back(i);
    sources.push_back(regions[i].bytes);
  }
  const std::vector<Digest> digests = chunked_digests(sources, xxh128_hasher, run);

  // xxHash is not proof against a crafted collision, so the bytes decide.
  std::map<std::pair<std::uint64_t, decltype(Digest::data)>, std::size_t> firsts;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  std::vector<Item> items;
  for (std::size_t n = 0; n < suspects.size(); ++n) {
    const auto [first, is_new] =
        firsts.try_emplace({sources[n]->size(), digests[n].data}, suspects[n]);
    if (is_new) continue;
    pairs.emplace_back(suspects[n], first->second);
    items.push_back({sources[n], regions[first->second].bytes});
  }
  std::vector<std::atomic<bool>> differs(pairs.size());
  Pass(std::move(items)).run(run, [&](Span& span) {
    while (const auto block = span.next()) {
      if (text_of(block->first) != text_of(block->second)) differs[span.item] = true;
    }
  });
  for (std::size_t n = 0; n < pairs.size(); ++n) {
    if (!differs[n]) matches[pairs[n].first].twin = pairs[n].second;
  }
}

}  // namespace

std::vector<Match> match(const std::vector<Region>& regions, const std::vector<Region>& base,
                         const RunOptions& run) {
  const std::vector<std::uint64_t> samples =
      samples_of(regions, base.empty() ? kSmallestShared : 0, run);
  std::vector<Match> matches(regions.size());
  if (!base.empty()) find_partners(regions, samples, base, run, matches);
  find_twins(regions, samples, run, matches);
  return matches;
}

}  // namespace ckpt::ckz
