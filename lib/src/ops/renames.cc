#include "ops/renames.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "kernels/hasher.h"
#include "ops/fits.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

std::vector<ShapedKey> shaped_keys(const std::vector<const Entry*>& entries) {
  std::vector<ShapedKey> keys;
  for (const Entry* entry : entries) {
    if (entry->node() != nullptr) keys.push_back({entry->path, &entry->node()->tensor.shape});
  }
  return keys;
}

class RenameFinder {
 public:
  explicit RenameFinder(Pairing& pairing) : pairing_(pairing) {
    for (const Entry* entry : pairing.removed) removed_.emplace(entry->path, entry);
    for (const Entry* entry : pairing.added) added_.emplace(entry->path, entry);
  }

  std::vector<Change> find(const RunOptions& run) && {
    // Each round takes time linear in what is left, and real edits rename a few subtrees.
    constexpr int kMostRounds = 32;
    for (int round = 0; round < kMostRounds && rename_best_subtree(); ++round) drop_paired();
    rename_equal_tensors(run);
    drop_paired();
    return std::move(renames_);
  }

 private:
  bool rename_best_subtree() {
    const std::vector<ShapedKey> before = shaped_keys(pairing_.removed);
    std::vector<Fit> fits = find_fits(before, shaped_keys(pairing_.added));
    std::erase_if(fits, [](const Fit& fit) { return !fit.is_general(); });
    if (fits.empty() || fits.front().shapes * 2 <= fits.front().names) return false;
    // With a model and its EMA, each fits the other too, but stays under its own name.
    const auto rank = [](const Fit& fit) {
      return std::pair(fit.score(), keys::common_prefix(fit.from, fit.to).size());
    };
    std::ranges::stable_sort(fits, std::greater<>(), rank);
    const Fit& best = fits.front();
    // Any two layers have a `weight`, so that alone proves nothing.
    const bool keeps_a_name = best.from.starts_with(best.to) || best.to.starts_with(best.from);
    const bool is_large = best.shapes > 2 && spans_layers(before, best.from);
    const auto competes = [&](const Fit& fit) {
      return (fit.from == best.from || fit.to == best.to) && rank(fit) == rank(best);
    };
    if ((!keeps_a_name && !is_large) || std::any_of(fits.begin() + 1, fits.end(), competes)) {
      return false;
    }
    return rename_prefix(best.from, best.to);
  }

  void rename_equal_tensors(const RunOptions& run) {
    struct Group {
      std::vector<const Entry*> removed;
      std::vector<const Entry*> added;
    };
    const auto is_dense = [](const Entry* entry) {
      return entry->node() != nullptr && !entry->node()->special;
    };
    std::map<std::string, Group> by_shape;
    for (const Entry* entry : pairing_.removed) {
      if (is_dense(entry)) by_shape[describe(*entry->slot)].removed.push_back(entry);
    }
    for (const Entry* entry : pairing_.added) {
      if (is_dense(entry)) by_shape[describe(*entry->slot)].added.push_back(entry);
    }
    std::erase_if(by_shape, [](const auto& item) {
      return item.second.removed.empty() || item.second.added.empty();
    });

    std::vector<SourcePtr> sources;
    for (const auto& [shape, group] : by_shape) {
      for (const auto* side : {&group.removed, &group.added}) {
        for (const Entry* entry : *side) sources.push_back(values(entry->node()->tensor));
      }
    }
    const std::vector<Digest> digests = chunked_digests(sources, xxh128_hasher, run);
    auto digest = digests.begin();
    std::map<std::string, Group> by_content;
    for (const auto& [shape, group] : by_shape) {
      for (const Entry* entry : group.removed) {
        by_content[shape + digest++->hex()].removed.push_back(entry);
      }
      for (const Entry* entry : group.added) {
        by_content[shape + digest++->hex()].added.push_back(entry);
      }
    }
    std::map<const Entry*, const Entry*> moved;
    for (const auto& [content, group] : by_content) {
      if (group.removed.size() == 1 && group.added.size() == 1) {
        moved.emplace(group.removed[0], group.added[0]);
      }
    }
    for (const auto& [from, to] : moved) rename_with_siblings(from->path, to->path);
  }

  /// One moved tensor shows which prefix became which, and its siblings follow.
  void rename_with_siblings(std::string_view from, std::string_view to) {
    if (!removed_.contains(from) || !added_.contains(to)) return;
    if (keys::last_segment(from) != keys::last_segment(to)) {
      renames_.push_back({Change::Kind::renamed, std::string(from), "", std::string(to), 1});
      pair(removed_.find(from), added_.find(to));
      return;
    }
    while (!from.empty() && !to.empty() && keys::last_segment(from) == keys::last_segment(to)) {
      from = from.substr(0, keys::last_segment(from).data() - from.data());
      to = to.substr(0, keys::last_segment(to).data() - to.data());
    }
    rename_prefix(from, to);
  }

  bool rename_prefix(std::string_view from, std::string_view to) {
    Change change{Change::Kind::renamed, std::string(from) + "*", "", std::string(to) + "*"};
    const Entry* last = nullptr;
    for (auto old = removed_.lower_bound(from);
         old != removed_.end() && old->first.starts_with(from);) {
      const auto partner = added_.find(std::string(to).append(old->first.substr(from.size())));
      const auto next = std::next(old);
      if (partner != added_.end()) {
        last = old->second;
        pair(old, partner);
        ++change.total;
      }
      old = next;
    }
    if (change.total == 1) {
      change.path = last->path;
      change.after = pairing_.pairs.back().second->path;
    }
    if (change.total > 0) renames_.push_back(change);
    return change.total > 0;
  }

  using Index = std::multimap<std::string_view, const Entry*>;

  void pair(Index::iterator old, Index::iterator partner) {
    pairing_.pairs.emplace_back(old->second, partner->second);
    removed_.erase(old);
    added_.erase(partner);
  }

  void drop_paired() {
    const auto keep = [](std::vector<const Entry*>& entries, const Index& unpaired) {
      entries.clear();
      for (const auto& [path, entry] : unpaired) entries.push_back(entry);
      std::ranges::sort(entries);
    };
    keep(pairing_.removed, removed_);
    keep(pairing_.added, added_);
  }

  Pairing& pairing_;
  Index removed_;
  Index added_;
  std::vector<Change> renames_;
};

}  // namespace

std::vector<Change> pair_renamed(Pairing& pairing, const RunOptions& run) {
  if (pairing.removed.empty() || pairing.added.empty()) return {};
  std::vector<Change> renames = RenameFinder(pairing).find(run);
  std::ranges::sort(pairing.pairs);
  return renames;
}

}  // namespace ckpt
