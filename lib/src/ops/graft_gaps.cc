#include "ops/graft_gaps.h"

#include <array>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

using Gap = GraftPlan::Gap;

bool is_number(std::string_view segment) {
  return !segment.empty() && segment.find_first_not_of("0123456789") == std::string_view::npos;
}

/// Builds the shortest options that name some keys and none of those that are grafted.
class GapOptions {
 public:
  void protect(std::string_view key) {
    keys::for_each_cut(key,
                       [&](std::string_view prefix, std::string_view) { in_use_.insert(prefix); });
  }

  void name(std::string_view option, const std::vector<std::string_view>& gaps,
            std::string& out) const {
    std::unordered_set<std::string> named;
    for (const std::string_view key : gaps) {
      std::optional<std::string_view> free;
      keys::for_each_cut(key, [&](std::string_view prefix, std::string_view) {
        const bool is_literal = prefix.find_first_of("*?[(\\") == std::string_view::npos;
        if (!free && !prefix.empty() && is_literal && !in_use_.contains(prefix)) free = prefix;
      });
      const std::string glob = free ? std::string(*free) + "*" : std::string(key);
      if (named.insert(glob).second) {
        out += fmt::format("{}{} {}", out.empty() ? "" : " ", option, shell_quoted(glob));
      }
    }
  }

 private:
  std::unordered_set<std::string_view> in_use_;
};

/// The layers of a Sequential are all one part.
std::string_view top_part(std::string_view key) {
  const std::string_view first = key.substr(0, key.find('.'));
  return is_number(first) ? "0" : first;
}

}  // namespace

std::string_view name(Gap::Kind kind) {
  constexpr std::array kNames{"no-target", "shape", "no-data", "unfilled"};
  return kNames.at(static_cast<std::size_t>(kind));
}

void Subtree::include_numbered_siblings(std::string_view placed_at) {
  while (prefix.size() > placed_at.size()) {
    const std::string_view last = keys::last_segment(prefix);
    if (!is_number(last) || keys::last_segment(donor_prefix) != last) return;
    donor_prefix.resize(donor_prefix.size() - last.size() - 1);
    prefix.resize(prefix.size() - last.size() - 1);
  }
}

void add_donor_gaps(const Donor& donor, const std::vector<Fate>& fates, GraftPlan& plan) {
  std::vector<std::string_view> gaps;
  std::vector<std::string_view> placed;
  for (std::size_t i = 0; i < fates.size(); ++i) {
    const std::string& key = donor.set.tensors[i].path;
    if (!donor.chosen[i] || keys::is_batch_counter(key)) continue;
    (fates[i] == Fate::placed ? placed : gaps).push_back(key);
    if (fates[i] == Fate::no_target) {
      plan.gaps.push_back({Gap::Kind::no_target, key,
                           fmt::format("in {}; the base has no place for it", donor.name)});
    }
  }
  if (gaps.empty()) return;
  GapOptions options;
  for (const std::string_view key : placed) options.protect(key);
  options.name("--exclude", gaps, plan.gap_options);
}

void add_unfilled_gaps(const std::vector<Subtree>& subtrees,
                       const std::unordered_set<const Value*>& changed,
                       std::unordered_set<const Value*> reported, GraftPlan& plan) {
  std::vector<std::string_view> gaps;
  std::vector<std::string_view> filled;
  for (const Subtree& subtree : subtrees) {
    const Target& target = *subtree.target;
    // At the top level the whole model is not being replaced, only the parts that the donor has.
    std::unordered_set<std::string_view> parts;
    for (std::size_t i = 0; i < target.keys.size(); ++i) {
      if (!changed.contains(target.set.tensors[i].slot)) continue;
      filled.push_back(target.keys[i]);
      parts.insert(top_part(target.keys[i]));
    }
    for (std::size_t i = 0; i < target.keys.size(); ++i) {
      const std::string& key = target.keys[i];
      const Value* slot = target.set.tensors[i].slot;
      const bool is_inside =
          subtree.prefix.empty() ? parts.contains(top_part(key)) : key.starts_with(subtree.prefix);
      if (!is_inside || target.left[i] || keys::is_batch_counter(key) || changed.contains(slot)) {
        continue;
      }
      if (!subtree.donor->admits(subtree.donor_prefix + key.substr(subtree.prefix.size())) ||
          !reported.insert(slot).second) {
        continue;
      }
      plan.gaps.push_back({Gap::Kind::unfilled, target.path_of(i),
                           fmt::format("{} has no tensor for it", subtree.donor->name)});
      gaps.push_back(key);
    }
  }
  if (gaps.empty()) return;
  GapOptions options;
  for (const std::string_view key : filled) options.protect(key);
  options.name("--leave", gaps, plan.gap_options);
}

}  // namespace ckpt
