#include "ops/blend_matching.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/alias_index.h"
#include "ops/encodings.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

using Choice = Blending::Choice;

/// A weight set, and which of its tensors are not plain numbers.
struct Weights {
  Weights(const WeightSet& weights, const std::string& owner) : set(weights, owner, {}) {}

  Target set;
  std::vector<bool> encoded = find_encoded(set);
};

/// An input after the first.
class Input {
 public:
  Input(const Checkpoint& checkpoint, const Blending& blending)
      : checkpoint(checkpoint), blending_(blending), sets_(find_weight_sets(checkpoint.root())) {
    for (const WeightSet& set : sets_) by_path_.emplace(path_in(checkpoint, set), &set);
  }

  /// The weight set at the same path. Only an input's one model, or its one EMA, can be told
  /// without that.
  const Weights* counterpart(const Target& target) {
    const std::string path = path_in(blending_.first, target.set);
    if (const auto same = by_path_.find(path); same != by_path_.end())
      return indexed(*same->second);
    const bool is_ema = keys::names_ema(path);
    std::vector<const WeightSet*> alike;
    for (const WeightSet& set : sets_) {
      if (keys::names_ema(path_in(checkpoint, set)) == is_ema) alike.push_back(&set);
    }
    const auto has_same_role = [&](const Target& other) {
      return keys::names_ema(path_in(blending_.first, other.set)) == is_ema;
    };
    if (std::ranges::count_if(blending_.targets, has_same_role) > 1) return nullptr;
    if (sets_.size() == 1) return indexed(sets_.front());
    const bool has_role = is_ema || blending_.targets.size() > 1 || !blending_.keys.only.empty();
    if (has_role && alike.size() == 1) return indexed(*alike.front());
    return indexed(one_weight_set(checkpoint, blending_.run));
  }

  /// The paths of the weight sets that were never a counterpart, but for an EMA.
  std::vector<std::string> unused() const {
    std::vector<std::string> paths;
    for (const WeightSet& set : sets_) {
      if (!indexed_.contains(set.slot) && !keys::names_ema(set.path)) paths.push_back(set.path);
    }
    return paths;
  }

  const Checkpoint& checkpoint;

 private:
  static std::string path_in(const Checkpoint& owner, const WeightSet& set) {
    return join_path(owner.origin.selection, set.path);
  }
  const Weights* indexed(const WeightSet& set) {
    return &indexed_.try_emplace(set.slot, set, checkpoint.name()).first->second;
  }

  const Blending& blending_;
  std::vector<WeightSet> sets_;
  std::map<std::string, const WeightSet*> by_path_;
  std::map<const Value*, Weights> indexed_;
};

/// One input's weight set, as seen from one of the first input's.
struct Side {
  const Checkpoint& checkpoint;
  const Target& set;
  const std::vector<bool>& encoded;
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

  void add_side(const Checkpoint& checkpoint, const Weights& weights) {
    const Target& set = weights.set;
    sides_.push_back({checkpoint, set, weights.encoded, target_, route_from(checkpoint, set),
                      std::vector<bool>(set.keys.size())});
  }

  bool has_chosen() {
    for (std::size_t tensor = 0; tensor < target_.keys.size(); ++tensor) {
      if (choice_of(tensor) == Choice::taken) return true;
    }
    return false;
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
    const std::vector<Fit> stated = blending_.stated_routes(set.shaped, target_);
    if (stated.size() > 1)
      fail(Fault::usage, "a blend of models takes one --into for a weight set");
    if (!stated.empty()) return stated.front();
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

  Choice choice_of(std::size_t tensor) {
    return blending_.choice([&] {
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
    if (!encoded_[ours] && !side.encoded[*theirs]) return true;
    blending_.expect_equal(
        a, b, target_.path_of(ours),
        "quantized, packed or not dense, and different in " + side.checkpoint.name());
    return false;
  }

  /// Excluding one of several tied tensors keeps them all.
  std::vector<std::size_t> chosen_of(const std::vector<std::size_t>& group) {
    std::vector<std::size_t> chosen;
    std::optional<std::size_t> excluded;
    for (const std::size_t tensor : group) {
      const Choice choice = choice_of(tensor);
      if (choice == Choice::taken) chosen.push_back(tensor);
      if (choice == Choice::excluded) excluded = tensor;
    }
    if (!excluded) return chosen;
    for (const std::size_t tensor : chosen) {
      blending_.report.remarks.push_back(
          {"tied", target_.path_of(tensor), "stays with " + target_.path_of(*excluded)});
    }
    return {};
  }

  /// Nothing, if the group stays as it is.
  std::vector<Tensor> match_group(const std::vector<std::size_t>& group) {
    const std::vector<std::size_t> chosen = chosen_of(group);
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
    if (!is_floating(component(tensor.dtype)) || encoded_[ours]) {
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
          !keys::is_batch_counter(key) && blending_.choice(spell) == Choice::taken) {
        blending_.add_gap(side.set.path_of(group.front()), "only in " + side.checkpoint.name());
      }
    }
  }

  Blending& blending_;
  const Target& target_;
  std::vector<bool> encoded_ = find_encoded(target_);
  std::vector<Side> sides_;
};

}  // namespace

std::vector<std::vector<Match>> match_tensors(Blending& blending) {
  std::deque<Input> inputs;
  for (const Checkpoint& other : blending.others) inputs.emplace_back(other, blending);
  std::vector<std::vector<Match>> matches;
  for (const Target& target : blending.targets) {
    Matcher matcher(blending, target);
    bool is_everywhere = true;
    for (Input& input : inputs) {
      if (const Weights* weights = input.counterpart(target)) {
        matcher.add_side(input.checkpoint, *weights);
        continue;
      }
      is_everywhere = false;
      if (!matcher.has_chosen()) break;
      blending.add_gap(target.glob_for(""), "no such weight set in " + input.checkpoint.name());
    }
    matches.push_back(is_everywhere ? matcher.match() : std::vector<Match>());
  }
  for (const Input& input : inputs) {
    if (!blending.keys.only.empty() || input.unused().empty()) continue;
    blending.report.warnings.push_back(fmt::format("{}: the first input has no place for {}",
                                                   input.checkpoint.name(),
                                                   fmt::join(input.unused(), ", ")));
  }
  return matches;
}

}  // namespace ckpt
