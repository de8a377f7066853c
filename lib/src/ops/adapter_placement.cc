#include "ops/adapter_placement.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

using Route = AdapterPlacement::Route;

class AdapterPlacer {
 public:
  AdapterPlacer(const Target& set, bool has_underscores)
      : set_(set), separator_(has_underscores ? '_' : '.') {
    for (std::size_t tensor = 0; tensor < set.keys.size(); ++tensor) {
      std::string_view key = set.keys[tensor];
      keys::for_each_cut(key, [&](std::string_view prefix, std::string_view rest) {
        if (rest.find('.') == std::string_view::npos) return;
        ends_.emplace(spelled(rest), End{prefix, tensor});
        // An adapter names nn.MultiheadAttention as if it were its input projection.
        if (rest.ends_with(".in_proj_weight")) {
          ends_.emplace(spelled(std::string(rest.substr(0, rest.rfind('.'))) + ".weight"),
                        End{prefix, tensor});
        }
      });
    }
  }

  /// The part of a pipeline that a key is for: Kohya's `lora_unet_` or `lora_te_`.
  std::string_view component_of(std::string_view key) const {
    if (separator_ == '.') return {};
    const std::size_t from = key.starts_with("lora_") ? key.find('_') + 1 : 0;
    return key.substr(0, key.find('_', from) + 1);
  }

  Route best_route(const std::vector<std::string_view>& keys, const std::optional<Fit>& stated,
                   const std::string& owner) const {
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> votes;
    for (const std::string_view key : keys) {
      const std::string_view component = component_of(key);
      for (const std::string_view from : wrappers_of(key)) {
        const auto [begin, end] = ends_.equal_range(std::string(key.substr(from.size())));
        for (auto found = begin; found != end; ++found) {
          const std::string_view to = found->second.prefix;
          const bool is_allowed = stated ? to == stated->to && from.starts_with(stated->from)
                                         : to.empty() || from.size() <= component.size();
          if (is_allowed) ++votes[{from, to}];
        }
      }
    }
    // Of equal fits, the one that drops least of the adapter's names and adds nothing.
    const auto rank = [](const Route& route) {
      return std::tuple(route.parts, -std::ssize(route.from), route.to.empty());
    };
    std::vector<Route> best;
    for (const auto& [prefixes, count] : votes) {
      Route route{std::string(prefixes.first), std::string(prefixes.second), count};
      if (!best.empty() && rank(route) > rank(best.front())) best.clear();
      if (best.empty() || rank(route) == rank(best.front())) best.push_back(std::move(route));
    }
    if (best.size() <= 1) return best.empty() ? Route() : best.front();
    std::vector<std::string> choices;
    choices.reserve(best.size());
    for (const Route& route : best) choices.push_back("--into " + shell_quoted(route.to));
    throw Error(Fault::refused,
                fmt::format("{}: it fits the base in {} places; choose one:", owner, best.size()),
                choices);
  }

  /// A key outside the route's prefix, such as a head beside `transformer.`, keeps its name.
  AdapterPlacement::Place place(std::string_view key, const Route& route) const {
    if (key.starts_with(route.from)) key.remove_prefix(route.from.size());
    AdapterPlacement::Place place{route.to + std::string(key)};
    place.tensor = set_.find(place.key);
    if (place.tensor) return place;
    const auto [begin, end] = ends_.equal_range(std::string(key));
    for (auto found = begin; found != end; ++found) {
      if (found->second.prefix != route.to) continue;
      if (place.tensor) {
        fail(Fault::refused, "{} could mean both {} and {}", key, set_.keys[*place.tensor],
             set_.keys[found->second.tensor]);
      }
      place = {set_.keys[found->second.tensor], found->second.tensor};
    }
    return place;
  }

 private:
  struct End {
    std::string_view prefix;
    std::size_t tensor = 0;
  };

  /// A key of the base as the adapter would write it.
  std::string spelled(std::string_view key) const {
    std::string text(key);
    std::replace(text.begin(), text.begin() + static_cast<std::ptrdiff_t>(text.rfind('.')), '.',
                 separator_);
    return text;
  }

  /// The prefixes of a key that end before its first number, and before its layer's own name.
  std::vector<std::string_view> wrappers_of(std::string_view key) const {
    std::vector<std::string_view> prefixes{{}};
    const std::string_view module = key.substr(0, key.rfind('.'));
    for (std::size_t end = module.find(separator_); end != std::string_view::npos;
         end = module.find(separator_, end + 1)) {
      const std::string_view segment = module.substr(0, end).substr(prefixes.back().size());
      if (segment.find_first_not_of("0123456789") == std::string_view::npos) break;
      prefixes.push_back(key.substr(0, end + 1));
    }
    return prefixes;
  }

  const Target& set_;
  char separator_;
  /// Every way in which a key of the base ends.
  std::unordered_multimap<std::string, End> ends_;
};

}  // namespace

AdapterPlacement place_adapter(const std::vector<const Adapter::Part*>& parts, bool has_underscores,
                               const Target& set, const std::optional<Fit>& stated,
                               const std::string& owner) {
  const AdapterPlacer placer(set, has_underscores);
  std::map<std::string_view, std::vector<std::size_t>> components;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    components[placer.component_of(parts[part]->key)].push_back(part);
  }
  AdapterPlacement placement;
  placement.places.resize(parts.size());
  for (const auto& [component, members] : components) {
    std::vector<std::string_view> keys;
    for (const std::size_t part : members) keys.emplace_back(parts[part]->key);
    Route route = placer.best_route(keys, stated, owner);
    route.parts = 0;
    for (const std::size_t part : members) {
      AdapterPlacement::Place& place = placement.places[part];
      place = naming(owner, [&] { return placer.place(parts[part]->key, route); });
      place.route = placement.routes.size();
      route.parts += place.tensor ? 1 : 0;
    }
    placement.found += route.parts;
    placement.routes.push_back(std::move(route));
  }
  return placement;
}

}  // namespace ckpt
