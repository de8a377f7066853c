#include "ops/graft_placement.h"

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt {

Placer::Placer(const Donor& donor, const std::deque<Target>& targets, std::string base_name)
    : donor_(donor), base_name_(std::move(base_name)) {
  running_statistics_ = std::ranges::count_if(donor.shaped, [](const ShapedKey& key) {
    return keys::last_segment(key.key).starts_with("running_");
  });
  for (const Target& target : targets) {
    for (const Fit& fit : find_fits(donor.shaped, target.shaped)) sites_.push_back({&target, fit});
  }
  std::ranges::stable_sort(sites_, [](const Site& a, const Site& b) {
    return a.fit.score() != b.fit.score() ? a.fit.score() > b.fit.score()
                                          : keys::depth(a.fit.from) < keys::depth(b.fit.from);
  });
}

std::vector<Site> Placer::candidates(const std::optional<std::string>& into) const {
  const bool from_is_stated = !donor_.strips_used.empty();
  std::vector<Site> exact;
  std::vector<Site> below;
  for (const Site& site : sites_) {
    if (!site.target->is_open || (from_is_stated && !site.fit.from.empty())) continue;
    if (into && site.fit.to == *into) exact.push_back(site);
    if (site.fit.is_general() && site.fit.to.starts_with(into.value_or(""))) below.push_back(site);
  }
  // A stated prefix is taken at its word unless it only leads towards a better place.
  const bool only_leads =
      exact.empty() || (!below.empty() && below.front().fit.score() > exact.front().fit.score());
  return into && (from_is_stated || !only_leads) ? exact : below;
}

/// Whether `site` holds another copy of what `primary` holds. A copy may lack the buffers.
bool Placer::is_copy(const Site& site, const Site& primary) const {
  const std::size_t parameters =
      primary.fit.shapes - std::min(primary.fit.shapes - 1, running_statistics_);
  return site.fit.from == primary.fit.from && primary.fit.shapes > 0 &&
         4 * site.fit.shapes >= 3 * parameters;
}

/// Whether `site` is the place of `primary` in another weight set. An EMA may add a wrapper of its
/// own or track only some layers, but another network may share key names by chance.
bool Placer::is_companion(const Site& site, const Site& primary) const {
  if (site.target == primary.target || site.fit.from != primary.fit.from) return false;
  if (site.fit.to != primary.fit.to) {
    const bool is_average = keys::names_ema(site.target->glob_for(site.fit.to)) ||
                            keys::names_ema(primary.target->glob_for(primary.fit.to));
    return is_copy(site, primary) && (is_average || keys::nested(site.fit.to, primary.fit.to));
  }
  const bool shapes_agree =
      4 * site.fit.shapes * primary.fit.names >= 3 * site.fit.names * primary.fit.shapes;
  if (!shapes_agree || site.fit.names >= primary.fit.names) return shapes_agree;
  const std::vector<std::string>& keys = site.target->keys;
  const auto shared = std::ranges::count_if(
      keys, [&](const std::string& key) { return primary.target->find(key).has_value(); });
  return 2 * shared > std::ssize(keys);
}

/// Whether the donor may as well be meant for `site` as for `primary`.
bool Placer::competes(const Site& site, const Site& primary, bool is_structured) const {
  return rivals(site.fit, primary.fit, is_structured) ||
         (is_structured && site.fit.to != primary.fit.to && is_copy(site, primary));
}

/// The keys that were not chosen still show where the chosen ones belong.
std::optional<Site> Placer::settle_by_all_keys(const std::vector<Site>& tied) const {
  if (donor_.all_shaped.size() == donor_.shaped.size()) return std::nullopt;
  const Target* target = tied.front().target;
  std::vector<Fit> fits = find_fits(donor_.all_shaped, target->shaped);
  std::erase_if(fits, [](const Fit& fit) { return !fit.is_general(); });
  if (fits.empty() || (fits.size() > 1 && fits[1].score() == fits[0].score()) ||
      fits[0].score() <= tied.front().fit.score()) {
    return std::nullopt;
  }
  const auto found = std::ranges::find_if(
      tied, [&](const Site& site) { return site.target == target && site.fit.maps_like(fits[0]); });
  return found == tied.end() ? std::nullopt : std::optional(*found);
}

std::vector<Site> Placer::infer(const std::optional<std::string>& into) const {
  const std::vector<Site> all = candidates(into);
  if (all.empty()) return {};
  Site primary = all.front();
  const bool is_structured = spans_layers(donor_.shaped, primary.fit.from);
  std::vector<Site> tied{primary};
  std::map<const Target*, const Site*> companions;
  for (const Site& site : all) {
    const bool is_rival = competes(site, primary, is_structured);
    if (!is_companion(site, primary)) {
      if (is_rival) tied.push_back(site);
    } else if (const auto [first, is_new] = companions.emplace(site.target, &site);
               !is_new && is_rival) {
      tied.insert(tied.end(), {*first->second, site});
    }
  }
  if (tied.size() > 1) {
    if (primary.fit.shapes == 0) return {};
    const std::optional<Site> settled = settle_by_all_keys(tied);
    if (!settled) refuse_ambiguous(tied);
    primary = *settled;
  }

  std::vector<Site> sites{primary};
  for (const bool same_prefix : {true, false}) {
    for (const Site& site : all) {
      if (site.fit.maps_like(primary.fit) != same_prefix || !is_companion(site, primary)) continue;
      if (std::ranges::find(sites, site.target, &Site::target) == sites.end()) {
        sites.push_back(site);
      }
    }
  }
  return sites;
}

std::vector<Site> Placer::recall(const std::vector<Placement>& placements) const {
  std::vector<Site> sites;
  for (const Placement& placement : placements) {
    const auto found = std::ranges::find_if(sites_, [&](const Site& site) {
      return site.target->is_open && site.target->set.path == placement.weight_set &&
             site.fit.maps_like({placement.from, placement.to});
    });
    if (found != sites_.end()) sites.push_back(*found);
  }
  return sites;
}

std::vector<Site> Placer::twins_of(const std::vector<Site>& used) const {
  std::vector<Site> twins;
  const Site& primary =
      *std::ranges::max_element(used, {}, [](const Site& site) { return site.fit.score(); });
  // Compare in the general form, which is the one that other places are found in.
  const auto is_part_of = [](const Site& part, const Site& whole) {
    return part.target == whole.target && part.fit.from.starts_with(whole.fit.from) &&
           part.fit.to.starts_with(whole.fit.to) &&
           part.fit.from.substr(whole.fit.from.size()) == part.fit.to.substr(whole.fit.to.size());
  };
  const Site& general = *std::ranges::find_if(
      sites_, [&](const Site& site) { return site.fit.is_general() && is_part_of(primary, site); });
  const bool is_structured = spans_layers(donor_.shaped, general.fit.from);
  for (const Site& site : sites_) {
    if (!site.fit.is_general() || site.fit.shapes == 0) continue;
    if (std::ranges::any_of(used, [&](const Site& one) { return is_part_of(one, site); })) continue;
    const bool keeps_more_names = site.fit.shapes >= primary.fit.shapes &&
                                  keys::depth(site.fit.from) < keys::depth(general.fit.from);
    if (keeps_more_names || competes(site, general, is_structured) || is_companion(site, general)) {
      twins.push_back(site);
    }
  }
  if (twins.empty() || donor_.all_shaped.size() == donor_.shaped.size()) return twins;
  // What only the chosen part of the donor fits is no twin, if the rest shows its place.
  std::vector<Site> tied{general};
  tied.insert(tied.end(), twins.begin(), twins.end());
  const std::optional<Site> settled = settle_by_all_keys(tied);
  if (settled && settled->fit.maps_like(general.fit)) {
    std::erase_if(twins, [&](const Site& twin) { return !is_companion(twin, general); });
  }
  return twins;
}

void Placer::refuse_ambiguous(const std::vector<Site>& sites) const {
  constexpr std::size_t kShown = 20;
  std::vector<std::string> lines;
  std::set<std::pair<std::string_view, std::string_view>> places;
  for (const Site& site : sites) {
    const Fit& fit = site.fit;
    if (!places.emplace(fit.from, fit.to).second || places.size() > kShown) continue;
    const std::string strip =
        fit.from.empty() ? "" : fmt::format("--strip {} ", shell_quoted(fit.from));
    lines.push_back(fmt::format("{}--into {}  ({} in {})", strip, shell_quoted(fit.to),
                                counted(fit.shapes, "tensor"), site.target->glob_for(fit.to)));
  }
  if (places.size() > kShown) lines.push_back(fmt::format("and {} more", places.size() - kShown));
  throw Error(Fault::refused,
              fmt::format("{}: the placement is ambiguous: it fits {} in {} places; choose one, or "
                          "repeat --into to fill several",
                          donor_.name, base_name_, places.size()),
              lines);
}

}  // namespace ckpt
