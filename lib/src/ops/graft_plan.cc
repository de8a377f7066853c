#include <algorithm>
#include <deque>
#include <set>
#include <unordered_set>

#include "ckpt/graft.h"
#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/alias_index.h"
#include "ops/comparison.h"
#include "ops/graft_gaps.h"
#include "ops/graft_placement.h"
#include "ops/keys.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

using Gap = GraftPlan::Gap;

class Planner {
 public:
  Planner(Checkpoint& base, const std::vector<Checkpoint>& donors, const GraftOptions& options,
          const RunOptions& run)
      : base_(base), options_(options), run_(run) {
    if (!options.wrap.empty()) wrap_flat_base();
    // One dict saved under two names must become two if `--only` names just one.
    if (!options.only.empty()) {
      unshare_weight_sets(base, [&](const WeightSet& set) { return is_open(set, options); });
    }
    find_targets();
    for (const Checkpoint& donor : donors) donors_.emplace_back(donor, options, run);
    for (const std::string& strip : options.strip) {
      const auto has_it = [&](const Donor& donor) {
        return std::ranges::count(donor.strips_used, strip) > 0;
      };
      if (!strip.empty() && std::ranges::none_of(donors_, has_it)) {
        fail(Fault::refused, "--strip {}: no donor key has that prefix", strip);
      }
    }
  }

  GraftPlan plan(const std::vector<Placement>& known) && {
    std::vector<Site> twins;
    for (std::size_t donor = 0; donor < donors_.size(); ++donor) {
      const Placer placer(donors_[donor], targets_, base_.name());
      std::vector<Site> sites = place(donor, placer, known);
      std::ranges::stable_sort(sites, {},
                               [&](const Site& site) { return number_of(*site.target); });
      add_grafts(donor, sites);
      for (const Site& twin : placer.twins_of(sites)) twins.push_back(twin);
    }
    check_options_were_used();
    follow_ties(find_rival_grafts());
    add_unfilled_gaps(subtrees_, changed_, std::move(already_gaps_), plan_);
    find_idle_globs();
    for (const Site& twin : twins) {
      if (!any_changes(*twin.target, twin.fit.to)) {
        plan_.twins.push_back(twin.target->glob_for(twin.fit.to));
      }
    }
    if (plan_.grafts.empty()) plan_.objections.emplace_back("nothing would be grafted");
    if (!options_.method_stated && changes_everything()) {
      plan_.objections.emplace_back(
          "every tensor of the base would be replaced; if no average is meant, say --method graft");
    }
    return std::move(plan_);
  }

 private:
  void wrap_flat_base() {
    const std::vector<WeightSet> sets = find_weight_sets(base_.root());
    if (std::ranges::find(sets, options_.wrap, &WeightSet::path) != sets.end()) return;
    if (!sets.empty() && !sets.front().path.empty()) {
      fail(Fault::refused, "{}: --wrap needs a flat base, but its weights are under {}",
           base_.name(), sets.front().path);
    }
    wrap(base_, options_.wrap);
  }

  void find_targets() {
    for (WeightSet& set : find_weight_sets(base_.root())) {
      targets_.emplace_back(std::move(set), base_.name(), options_);
    }
    if (targets_.empty()) {
      fail(Fault::refused, "{}: it holds no weights to graft into", base_.name());
    }
    std::vector<std::string> paths;
    for (const Target& target : targets_) {
      paths.push_back(target.set.path.empty() ? "." : target.set.path);
    }
    for (const std::string& only : options_.only) {
      if (std::ranges::none_of(targets_,
                               [&](const Target& target) { return is_within(target.set, only); })) {
        throw Error(Fault::usage,
                    fmt::format("{}: --only {} names none of its weight sets, which are:",
                                base_.name(), only),
                    paths);
      }
    }
  }

  std::size_t number_of(const Target& target) const {
    return std::ranges::find(targets_, &target, [](const Target& each) { return &each; }) -
           targets_.begin();
  }

  /// `--into` takes a prefix of keys, or of whole paths.
  std::string key_prefix(const std::string& into) const {
    std::string prefix = as_prefix(into);
    const auto has_it = [&](const Target& target) {
      return std::ranges::any_of(target.keys,
                                 [&](const std::string& key) { return key.starts_with(prefix); });
    };
    if (std::ranges::any_of(targets_, has_it)) return prefix;
    for (const Target& target : targets_) {
      const std::string above = as_prefix(target.set.path);
      if (!above.empty() && prefix.starts_with(above)) {
        return as_prefix(prefix.substr(above.size()));
      }
    }
    return prefix;
  }

  std::vector<Site> place(std::size_t donor, const Placer& placer, std::vector<Placement> known) {
    std::erase_if(known, [&](const Placement& placement) { return placement.donor != donor; });
    std::vector<Site> sites = placer.recall(known);
    if (!sites.empty()) {
      intos_used_.insert(options_.into.begin(), options_.into.end());
      return sites;
    }
    if (options_.into.empty()) sites = placer.infer(std::nullopt);
    std::vector<std::vector<Site>> choices;
    std::size_t best = 0;
    for (const std::string& into : options_.into) {
      choices.push_back(placer.infer(key_prefix(into)));
      if (!choices.back().empty()) best = std::max(best, choices.back().front().fit.score());
    }
    for (std::size_t i = 0; i < choices.size(); ++i) {
      // Each of several donors takes the prefixes that suit it.
      if (choices[i].empty() ||
          (donors_.size() > 1 && 2 * choices[i].front().fit.score() <= best)) {
        continue;
      }
      intos_used_.insert(options_.into[i]);
      for (const Site& site : choices[i]) {
        const auto is_same = [&](const Site& other) {
          return other.target == site.target && other.fit.maps_like(site.fit);
        };
        if (std::ranges::none_of(sites, is_same)) sites.push_back(site);
      }
    }
    if (sites.empty()) {
      const Target& first = *std::ranges::find(targets_, true, &Target::is_open);
      throw Error(
          Fault::refused,
          fmt::format("{}: nothing would be grafted: none of its keys fits {}{}",
                      donors_[donor].name, base_.name(),
                      options_.into.empty() ? "" : " under --into " + options_.into.front()),
          {fmt::format("the donor has keys such as {}", donors_[donor].shaped.front().key),
           fmt::format("the base has keys such as {}", first.keys.front())});
    }
    return sites;
  }

  void add_grafts(std::size_t number, const std::vector<Site>& sites) {
    const Donor& donor = donors_[number];
    std::vector<Fate> fates(donor.keys.size(), Fate::no_target);
    for (const Site& site : sites) {
      GraftPlan::Mapping mapping{
          {number, site.target->set.path, std::string(site.fit.from), std::string(site.fit.to)}};
      std::optional<Subtree> subtree;
      std::string key(site.fit.to);
      for (std::size_t i = 0; i < donor.keys.size(); ++i) {
        if (!donor.chosen[i] || !donor.keys[i].starts_with(site.fit.from)) continue;
        key.replace(site.fit.to.size(), std::string::npos, donor.keys[i], site.fit.from.size());
        const std::optional<std::size_t> place = site.target->find(key);
        if (!place) continue;
        fates[i] = std::max(fates[i], Fate::placed);
        const Entry& source = donor.set.tensors[i];
        if (!subtree) {
          subtree = {&donor, site.target, key, source.path};
          mapping.base_prefix = site.target->path_of(*place);
        }
        subtree->prefix.resize(keys::common_prefix(subtree->prefix, key).size());
        subtree->donor_prefix.resize(
            keys::common_prefix(subtree->donor_prefix, source.path).size());
        mapping.base_prefix.resize(
            keys::common_prefix(mapping.base_prefix, site.target->path_of(*place)).size());
        if (site.target->left[*place]) continue;
        if (add_graft(number, source, *site.target, *place)) {
          ++mapping.tensors;
        } else {
          fates[i] = Fate::unfit;
        }
      }
      mapping.donor_prefix = subtree->donor_prefix;
      plan_.mappings.push_back(std::move(mapping));
      subtree->include_numbered_siblings(site.fit.to);
      subtrees_.push_back(*std::move(subtree));
    }

    add_donor_gaps(donor, fates, plan_);
  }

  bool add_graft(std::size_t donor, const Entry& source, const Target& target, std::size_t place) {
    const Entry& old = target.set.tensors[place];
    const Shape& shape = source.node()->tensor.shape;
    const Special* special = source.node()->special.get();
    std::optional<Gap> gap;
    if (shape != old.node()->tensor.shape) {
      gap = {Gap::Kind::shape, source.path,
             fmt::format("{} in {}, but {} at {}", to_string(shape), donors_[donor].name,
                         to_string(old.node()->tensor.shape), target.path_of(place))};
    } else if (special != nullptr && special->layout == Special::Layout::meta) {
      gap = {Gap::Kind::no_data, source.path,
             fmt::format("a meta tensor in {}", donors_[donor].name)};
    }
    if (!gap) {
      plan_.grafts.push_back({donor, source.path, target.path_of(place), old.slot, *source.slot});
    } else if (!keys::is_batch_counter(source.path)) {
      plan_.gaps.push_back(*gap);
      already_gaps_.insert(old.slot);
    }
    return !gap;
  }

  void check_options_were_used() const {
    for (const std::string& into : options_.into) {
      if (!intos_used_.contains(into)) {
        fail(Fault::refused, "{}: no donor key fits under --into {}", base_.name(), into);
      }
    }
    for (const std::string& only : options_.only) {
      const auto is_under = [&](const Subtree& subtree) {
        return is_within(subtree.target->set, only);
      };
      if (std::ranges::none_of(subtrees_, is_under)) {
        fail(Fault::refused, "{}: no donor key fits under --only {}", base_.name(), only);
      }
    }
  }

  /// Finds the grafts that fill one tensor, or tensors that are tied. Returns the last for each.
  AliasIndex find_rival_grafts() {
    AliasIndex grafted;
    Comparison rivals({});
    std::size_t overridden = 0;
    for (std::size_t i = 0; i < plan_.grafts.size(); ++i) {
      const GraftPlan::Graft& graft = plan_.grafts[i];
      changed_.insert(graft.slot);
      const GraftPlan::Graft& earlier =
          plan_.grafts[std::exchange(grafted.add(*graft.slot->tensor(), i), i)];
      if (earlier.donor != graft.donor) {
        if (overridden++ > 0 || options_.method_stated) continue;
        plan_.objections.push_back(fmt::format(
            "both {} and {} fill {}; if no average is meant, --method graft lets the later one win",
            donors_[earlier.donor].name, donors_[graft.donor].name, graft.path));
      } else if (!are_aliases(*earlier.source.tensor(), *graft.source.tensor())) {
        rivals.compare(fmt::format("{} and {}", earlier.path, graft.path), earlier.source,
                       graft.source);
      }
    }
    for (const Change& change : rivals.finish(run_)) {
      plan_.conflicts.push_back(fmt::format(
          "{} are tied, but the donor gives them different values; --exclude one of its two keys",
          change.path));
    }

    return grafted;
  }

  void follow_ties(AliasIndex grafted) {
    if (options_.only.empty()) plan_.scope = {&base_.root()};
    for (const Target& target : targets_) {
      if (!options_.only.empty() && target.is_open) plan_.scope.push_back(target.set.slot);
    }
    std::unordered_set<const Value*> tied;
    for (Value* scope : plan_.scope) {
      const auto owner =
          std::ranges::find(targets_, scope, [](const Target& target) { return target.set.slot; });
      walk(*scope, [&](const Entry& entry) {
        const std::size_t* graft = entry.node() != nullptr && !changed_.contains(entry.slot)
                                       ? grafted.find(*entry.node())
                                       : nullptr;
        if (graft != nullptr) {
          plan_.ties.push_back(
              {join_path(owner != targets_.end() ? owner->set.path : "", entry.path),
               plan_.grafts[*graft].path});
          tied.insert(entry.slot);
        }
        return Walk::enter;
      });
    }
    changed_.merge(tied);
    for (const Target& target : targets_) {
      for (std::size_t i = 0; i < target.keys.size(); ++i) {
        if (!target.left[i] || !changed_.contains(target.set.tensors[i].slot)) continue;
        plan_.conflicts.push_back(fmt::format(
            "--leave names {}, but it is tied to a grafted tensor; leave both or neither",
            target.path_of(i)));
      }
    }
  }

  bool any_changes(const Target& target, std::string_view prefix) const {
    for (std::size_t i = 0; i < target.keys.size(); ++i) {
      if (target.keys[i].starts_with(prefix) && changed_.contains(target.set.tensors[i].slot)) {
        return true;
      }
    }
    return false;
  }

  void find_idle_globs() {
    for (const auto& [option, globs] : {std::pair("--include", &options_.include),
                                        {"--exclude", &options_.exclude},
                                        {"--leave", &options_.leave}}) {
      for (const std::string& glob : *globs) {
        const bool is_used =
            globs == &options_.leave
                ? std::ranges::any_of(targets_,
                                      [&](const Target& target) { return target.has_match(glob); })
                : std::ranges::any_of(donors_,
                                      [&](const Donor& donor) { return donor.has_match(glob); });
        if (!is_used) {
          plan_.idle_options.push_back(fmt::format("{} {}", option, shell_quoted(glob)));
        }
      }
    }
  }

  bool changes_everything() const {
    return std::ranges::all_of(targets_, [&](const Target& target) {
      return std::ranges::all_of(target.set.tensors, [&](const Entry& entry) {
        return changed_.contains(entry.slot) || keys::is_batch_counter(entry.path);
      });
    });
  }

  Checkpoint& base_;
  const GraftOptions& options_;
  const RunOptions& run_;
  std::deque<Target> targets_;
  std::deque<Donor> donors_;
  std::set<std::string> intos_used_;
  std::vector<Subtree> subtrees_;
  /// Slots of the base that are grafted or tied to one that is.
  std::unordered_set<const Value*> changed_;
  std::unordered_set<const Value*> already_gaps_;
  GraftPlan plan_;
};

}  // namespace

GraftPlan plan_graft(Checkpoint& base, const std::vector<Checkpoint>& donors,
                     const GraftOptions& options, const RunOptions& run,
                     const std::vector<Placement>& known) {
  return Planner(base, donors, options, run).plan(known);
}

}  // namespace ckpt
