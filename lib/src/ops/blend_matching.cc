#include "ops/blend_matching.h"

#include <algorithm>
#include <map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/alias_index.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

/// An input after the first.
class Input {
 public:
  Input(const Checkpoint& checkpoint, const RunOptions& run)
      : checkpoint(checkpoint), run_(run), sets_(find_weight_sets(checkpoint.root())) {}

  /// The weight set at the same path; or the only EMA for an EMA, and the only other one for the
  /// others; or the only one.
  const Target& counterpart(const Checkpoint& first, const Target& target, bool has_siblings) {
    const std::string path = join_path(first.origin.selection, target.set.path);
    std::vector<const WeightSet*> alike;
    for (const WeightSet& set : sets_) {
      const std::string own = join_path(checkpoint.origin.selection, set.path);
      if (own == path) return indexed(set);
      if (keys::names_ema(own) == keys::names_ema(path)) alike.push_back(&set);
    }
    if (sets_.size() == 1) return indexed(sets_.front());
    if (has_siblings && alike.size() == 1) return indexed(*alike.front());
    return indexed(one_weight_set(checkpoint, run_));
  }

  const Checkpoint& checkpoint;

 private:
  const Target& indexed(const WeightSet& set) {
    return indexed_.try_emplace(set.slot, set, checkpoint.name(), GraftOptions()).first->second;
  }

  const RunOptions& run_;
  std::vector<WeightSet> sets_;
  std::map<const Value*, Target> indexed_;
};

/// One input's weight set, as seen from one of the first input's.
struct Side {
  const Checkpoint& checkpoint;
  const Target& set;
  const Target& target;
  Fit route;
  std::vector<bool> is_used;

  /// A key outside the prefix, such as a head beside `transformer.`, keeps its name.
  std::optional<std::size_t> find(const std::string& key) const {
    if (key.starts_with(route.to)) {
      if (auto found = set.find(std::string(route.from) + key.substr(route.to.size())))
        return found;
    }
    const bool is_spoken_for = key.starts_with(route.from) &&
                               (key.starts_with(route.to) ||
                                target.find(std::string(route.to) + key.substr(route.from.size())));
    return is_spoken_for ? std::nullopt : set.find(key);
  }
  Value value(std::size_t tensor) const { return *set.set.tensors[tensor].slot; }
};

class Matcher {
 public:
  Matcher(Blending& blending, const Target& target) : blending_(blending), target_(target) {}

  void add_side(const Checkpoint& checkpoint, const Target& set) {
    sides_.push_back({checkpoint, set, target_, route_from(checkpoint, set),
                      std::vector<bool>(set.keys.size())});
  }

  std::vector<Match> match() {
    std::vector<Match> matches;
    for (std::vector<std::size_t>& group : alias_groups(target_)) {
      std::vector<Tensor> operands = match_group(group);
      if (!operands.empty()) matches.push_back({std::move(group), std::move(operands)});
    }
    for (std::size_t other = 0; other < sides_.size(); ++other) {
      const Side& side = sides_[other];
      report_extras(side);
      std::string from = side.set.glob_for(side.route.from);
      from.pop_back();
      blending_.note_mapping(other, std::move(from), target_, side.route.to, matches.size());
    }
    return matches;
  }

 private:
  Fit route_from(const Checkpoint& checkpoint, const Target& set) const {
    if (const auto stated = blending_.stated_route(set.shaped, target_)) return *stated;
    const auto is_there = [&](const std::string& key) { return set.find(key).has_value(); };
    if (std::ranges::all_of(target_.keys, is_there)) return {};
    const std::vector<Fit> fits = best_fits(set.shaped, target_.shaped);
    if (fits.empty() ||
        std::ranges::any_of(fits, [](const Fit& fit) { return fit.maps_like({}); })) {
      return {};
    }
    if (fits.size() == 1) return fits.front();
    std::vector<std::string> choices;
    choices.reserve(fits.size());
    for (const Fit& fit : fits) {
      choices.push_back(
          fmt::format("--strip {} --into {}", shell_quoted(fit.from), shell_quoted(fit.to)));
    }
    throw Error(Fault::refused,
                fmt::format("{}: its keys fit {} in {} ways; choose one:", checkpoint.name(),
                            blending_.first.name(), fits.size()),
                choices);
  }

  bool is_chosen(std::size_t tensor) {
    return blending_.admits([&] {
      std::vector<std::string> all = spellings_of(blending_.first, target_, tensor);
      for (const Side& side : sides_) {
        const std::optional<std::size_t> found = side.find(target_.keys[tensor]);
        if (!found) continue;
        std::ranges::move(spellings_of(side.checkpoint, side.set, *found), std::back_inserter(all));
      }
      return all;
    });
  }

  /// A format without ties may have the tensor under one of its names, or a copy under each.
  std::optional<std::size_t> find_in(Side& side, const std::vector<std::size_t>& group,
                                     bool must_agree) {
    std::optional<std::size_t> first;
    for (const std::size_t tensor : group) {
      const std::optional<std::size_t> found = side.find(target_.keys[tensor]);
      if (!found) continue;
      side.is_used[*found] = true;
      if (!first) first = found;
      const Value a = side.value(*first);
      const Value b = side.value(*found);
      if (!must_agree || are_aliases(*a.tensor(), *b.tensor())) continue;
      blending_.expect_equal(
          a, b, target_.path_of(tensor),
          fmt::format("tied to {} in {}, but not equal to it in {}", side.set.keys[*first],
                      blending_.first.name(), side.checkpoint.name()),
          true);
    }
    return first;
  }

  /// Whether `theirs` can stand beside `ours`, as far as can be told without reading them.
  bool agrees(std::size_t ours, const Side& side, std::optional<std::size_t> theirs) {
    const Value a = *target_.set.tensors[ours].slot;
    const auto gap = [&](const std::string& detail) {
      blending_.add_gap(target_.path_of(ours), detail);
      return false;
    };
    if (!theirs) return gap("missing from " + side.checkpoint.name());
    const Value b = side.value(*theirs);
    const Tensor& x = a.tensor()->tensor;
    const Tensor& y = b.tensor()->tensor;
    if (x.shape != y.shape || is_floating(x.dtype) != is_floating(y.dtype) ||
        is_complex(x.dtype) != is_complex(y.dtype)) {
      return gap(fmt::format("{}, but {} in {}", describe(a), describe(b), side.checkpoint.name()));
    }
    if (!is_encoded(target_, ours) && !is_encoded(side.set, *theirs)) return true;
    blending_.expect_equal(
        a, b, target_.path_of(ours),
        "quantized, packed or not dense, and different in " + side.checkpoint.name());
    return false;
  }

  /// Nothing, if the group stays as it is.
  std::vector<Tensor> match_group(const std::vector<std::size_t>& group) {
    std::vector<std::size_t> chosen;
    std::ranges::copy_if(group, std::back_inserter(chosen),
                         [&](std::size_t tensor) { return is_chosen(tensor); });
    const std::size_t ours = chosen.empty() ? group.front() : chosen.front();
    const Tensor& tensor = target_.set.tensors[ours].node()->tensor;
    const bool is_checked = !chosen.empty() && !keys::is_batch_counter(target_.keys[ours]);
    bool all_agree = is_checked;
    std::vector<Tensor> operands{tensor};
    for (Side& side : sides_) {
      const std::optional<std::size_t> theirs = find_in(side, group, is_checked);
      all_agree &= is_checked && agrees(ours, side, theirs);
      if (all_agree && theirs) operands.push_back(side.value(*theirs).tensor()->tensor);
    }
    if (chosen.empty()) return {};
    BlendReport& report = blending_.report;
    if (!is_floating(component(tensor.dtype)) || is_encoded(target_, ours)) {
      report.remarks.push_back({"kept", target_.path_of(ours), std::string(name(tensor.dtype))});
      return {};
    }
    if (!all_agree) return {};
    report.blended.push_back(target_.path_of(ours));
    for (const std::size_t alias : group) {
      if (alias == ours) continue;
      report.remarks.push_back(
          {"tied", target_.path_of(alias), "changes with " + target_.path_of(ours)});
    }
    return operands;
  }

  void report_extras(const Side& side) {
    if (std::ranges::count(side.is_used, false) == 0) return;
    for (const std::vector<std::size_t>& group : alias_groups(side.set)) {
      const std::string& key = side.set.keys[group.front()];
      const auto spell = [&] {
        std::vector<std::string> all = spellings_of(side.checkpoint, side.set, group.front());
        if (key.starts_with(side.route.from)) {
          all.push_back(std::string(side.route.to) + key.substr(side.route.from.size()));
          all.push_back(join_path(target_.set.path, all.back()));
        }
        return all;
      };
      if (std::ranges::none_of(group, [&](std::size_t tensor) { return side.is_used[tensor]; }) &&
          !keys::is_batch_counter(key) && blending_.admits(spell)) {
        blending_.add_gap(side.set.path_of(group.front()), "only in " + side.checkpoint.name());
      }
    }
  }

  Blending& blending_;
  const Target& target_;
  std::vector<Side> sides_;
};

}  // namespace

std::vector<std::vector<Match>> match_tensors(Blending& blending) {
  std::deque<Input> inputs;
  for (const Checkpoint& other : blending.others) inputs.emplace_back(other, blending.run);
  const bool has_siblings = blending.targets.size() > 1 || !blending.keys.only.empty();
  std::vector<std::vector<Match>> matches;
  for (const Target& target : blending.targets) {
    Matcher matcher(blending, target);
    for (Input& input : inputs) {
      matcher.add_side(input.checkpoint, input.counterpart(blending.first, target, has_siblings));
    }
    matches.push_back(matcher.match());
  }
  return matches;
}

}  // namespace ckpt
