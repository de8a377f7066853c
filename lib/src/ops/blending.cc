#include "ops/blending.h"

#include <algorithm>
#include <unordered_map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/alias_index.h"
#include "ops/surgery.h"

namespace ckpt {

Blending::Blending(Checkpoint& first, const std::vector<Checkpoint>& others, BlendOptions options,
                   const GraftOptions& keys, const RunOptions& run)
    : first(first), others(others), options(std::move(options)), keys(keys), run(run) {
  unshare_weight_sets(first, [](const WeightSet&) { return true; });
  const std::vector<WeightSet> sets = find_weight_sets(first.root());
  if (sets.empty()) fail(Fault::usage, "{}: it holds no weights", first.name());
  for (const std::string& path : keys.only) {
    if (std::ranges::none_of(sets, [&](const WeightSet& set) { return is_within(set, path); })) {
      fail(Fault::usage, "{}: --only {}: no weight set is there", first.name(), path);
    }
  }
  for (const WeightSet& set : sets) {
    if (is_open(set, keys)) targets.emplace_back(set, first.name(), GraftOptions());
  }
}

bool Blending::matches(const std::vector<std::string>& globs,
                       const std::vector<std::string>& spellings) {
  bool any = false;
  for (const std::string& glob : globs) {
    const auto fits = [&](const std::string& spelling) { return glob_matches(glob, spelling); };
    if (std::ranges::none_of(spellings, fits)) continue;
    used_options_.insert(&glob);
    any = true;
  }
  return any;
}

Blending::Choice Blending::choice(const std::function<std::vector<std::string>()>& spell) {
  if (keys.include.empty() && keys.exclude.empty() && keys.leave.empty()) return Choice::taken;
  const std::vector<std::string> spellings = spell();
  const bool is_included = matches(keys.include, spellings) || keys.include.empty();
  const bool is_excluded = matches(keys.exclude, spellings);
  if (matches(keys.leave, spellings) || is_excluded) return Choice::excluded;
  return is_included ? Choice::taken : Choice::not_included;
}

std::vector<Fit> Blending::stated_routes(std::span<const ShapedKey> other, const Target& target) {
  const auto find = [&](const std::vector<std::string>& stated, std::span<const ShapedKey> among) {
    std::vector<std::string_view> found;
    for (const std::string& option : stated) {
      const std::string& prefix = prefixes_.emplace_back(as_prefix(option));
      const auto has_it = [&](const ShapedKey& key) { return key.key.starts_with(prefix); };
      if (std::ranges::none_of(among, has_it)) continue;
      used_options_.insert(&option);
      found.emplace_back(prefix);
    }
    return found;
  };
  const std::vector<std::string_view> strips = find(keys.strip, other);
  const std::string_view from = strips.empty() ? "" : strips.front();
  std::vector<Fit> routes;
  for (const std::string_view to : find(keys.into, target.shaped)) routes.push_back({from, to});
  if (routes.empty() && !strips.empty()) routes.push_back({from});
  return routes;
}

void Blending::note_mapping(std::size_t other, std::string from, const Target& target,
                            std::string_view to, std::size_t tensors) {
  std::string base_prefix = target.glob_for(to);
  base_prefix.pop_back();
  report.mappings.push_back({{other, target.set.path, from, std::string(to)},
                             std::move(from),
                             std::move(base_prefix),
                             tensors});
}

void Blending::add_gap(std::string subject, std::string detail) {
  report.remarks.push_back({"gap", std::move(subject), std::move(detail)});
}

void Blending::expect_equal(Value a, Value b, std::string subject, std::string detail,
                            bool is_conflict) {
  // The comparison's path is the expectation's number.
  comparison_.compare(std::to_string(expectations_.size()), a, b);
  expectations_.push_back({{"gap", std::move(subject), std::move(detail)}, is_conflict});
}

void Blending::warn_of_idle_options() {
  for (const auto& [option, values] : {std::pair{"--include", &keys.include},
                                       {"--exclude", &keys.exclude},
                                       {"--leave", &keys.leave},
                                       {"--strip", &keys.strip},
                                       {"--into", &keys.into}}) {
    for (const std::string& value : *values) {
      if (used_options_.contains(&value)) continue;
      report.warnings.push_back(fmt::format("{} {} matches nothing", option, shell_quoted(value)));
    }
  }
}

bool Blending::may_proceed(std::string advice) {
  warn_of_idle_options();
  bool has_conflict = false;
  for (const Change& change : comparison_.finish(run)) {
    const Expectation& unmet = expectations_.at(std::stoul(change.path));
    report.remarks.push_back(unmet.gap);
    has_conflict |= unmet.is_conflict;
  }
  constexpr std::size_t kShown = 10;
  std::size_t gaps = 0;
  std::vector<std::string> lines;
  for (const Remark& remark : report.remarks) {
    if (remark.kind == "gap" && ++gaps <= kShown) {
      lines.push_back(fmt::format("{} ({})", remark.subject, remark.detail));
    }
  }
  if (gaps > kShown) lines.push_back(fmt::format("and {} more", gaps - kShown));
  const auto refuse = [&](const std::string& why) {
    report.refusal =
        Error(Fault::refused, fmt::format("{}: refused: {}", first.name(), why), lines);
    return false;
  };
  if (gaps > 0 && !advice.empty()) lines.push_back(std::move(advice));
  if (gaps > 0 && (!keys.partial || has_conflict)) {
    lines.push_back(fmt::format("--exclude GLOB leaves tensors out{}{}",
                                targets.size() > 1 ? ", --only PATH other weight sets" : "",
                                has_conflict ? "" : ", and --partial all of these"));
    return refuse("the inputs disagree on " + counted(gaps, "tensor"));
  }
  return !report.blended.empty() || refuse("no floating tensor is left to blend");
}

std::vector<std::string> spellings_of(const Checkpoint& checkpoint, const Target& set,
                                      std::size_t tensor) {
  return {set.keys[tensor], set.set.tensors[tensor].path, set.path_of(tensor),
          join_path(checkpoint.origin.selection, set.path_of(tensor))};
}

std::vector<std::vector<std::size_t>> alias_groups(const Target& set) {
  std::vector<std::vector<std::size_t>> groups;
  AliasIndex aliases;
  for (std::size_t tensor = 0; tensor < set.keys.size(); ++tensor) {
    const std::size_t group = aliases.add(*set.set.tensors[tensor].node(), groups.size());
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(tensor);
  }
  return groups;
}

void replace_groups(Succession& succession, const Target& set,
                    const std::vector<Replacement>& replacements) {
  std::vector<Entry> entries;
  std::unordered_map<const Value*, const Tensor*> data(replacements.size());
  for (const Replacement& replacement : replacements) {
    for (const std::size_t tensor : replacement.group) {
      entries.push_back({.slot = set.set.tensors[tensor].slot});
      data.emplace(entries.back().slot, &replacement.data);
    }
  }
  succession.replace(entries, [&](const Entry& entry) { return *data.at(entry.slot); });
}

}  // namespace ckpt
