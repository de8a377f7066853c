#include "ops/adapter_placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

using Route = AdapterPlacement::Route;

/// The words of a prefix, without those that only name a wrapper.
std::string essence(std::string_view prefix) {
  std::string words;
  while (!prefix.empty()) {
    const std::string_view word = prefix.substr(0, prefix.find_first_of("._"));
    prefix.remove_prefix(std::min(word.size() + 1, prefix.size()));
    if (keys::has_word(word, {" model ", " module ", " transformer ", " base ", " language ",
                              " text ", " diffusion "}))
      continue;
    words.append(word).append(" ");
  }
  return words;
}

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

  /// The route that most of `keys` fit by. For leftovers, only wrappers' words may differ.
  std::optional<Route> best_route(const std::vector<std::string_view>& keys, bool are_leftovers,
                                  const std::optional<Fit>& stated,
                                  const std::string& owner) const {
    const std::size_t component = keys.empty() ? 0 : component_of(keys.front()).size();
    std::vector<Fit> allowed;
    std::vector<Fit> emas;
    for (const Fit& fit : fits_of(keys)) {
      const std::string_view dropped = fit.from.substr(std::min(component, fit.from.size()));
      const bool is_wrapping = essence(dropped) == essence(fit.to);
      // A task's model holds the bare one under any name, and a training script the task's.
      const bool is_nesting = dropped.empty() || (fit.to.empty() && keys::depth(dropped) == 1);
      if (stated ? fit.to == stated->to && fit.from.starts_with(stated->from)
                 : is_wrapping || (is_nesting && !are_leftovers)) {
        allowed.push_back(fit);
      } else if (!stated && keys::names_ema(fit.to)) {
        emas.push_back(fit);
      }
    }
    if (allowed.empty()) return std::nullopt;
    // Of equal fits, the one that drops least of the adapter's names and adds nothing.
    const auto rank = [](const Fit& fit) {
      return std::tuple(fit.names, -std::ssize(fit.from), fit.to.empty());
    };
    const Fit best = std::ranges::max(allowed, {}, rank);
    std::set<std::string> choices;
    for (const std::vector<Fit>* fits : {&allowed, &emas}) {
      for (const Fit& fit : *fits) {
        const bool is_twin = fit.names == best.names && keys::names_ema(fit.to) &&
                             !keys::names_ema(best.to) && !stated;
        if (rank(fit) == rank(best) || is_twin) choices.insert("--into " + shell_quoted(fit.to));
      }
    }
    if (choices.size() == 1) return Route{std::string(best.from), std::string(best.to)};
    throw Error(
        Fault::refused,
        fmt::format("{}: it fits the base in {} places; name one or more:", owner, choices.size()),
        {choices.begin(), choices.end()});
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

  std::vector<Fit> fits_of(const std::vector<std::string_view>& keys) const {
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> votes;
    for (const std::string_view key : keys) {
      for (const std::string_view from : wrappers_of(key)) {
        const auto [begin, end] = ends_.equal_range(std::string(key.substr(from.size())));
        for (auto found = begin; found != end; ++found) ++votes[{from, found->second.prefix}];
      }
    }
    std::vector<Fit> fits;
    fits.reserve(votes.size());
    for (const auto& [prefixes, count] : votes)
      fits.push_back({prefixes.first, prefixes.second, count});
    return fits;
  }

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

AdapterPlacement place_adapter(const Adapter& adapter, const std::vector<bool>& votes,
                               const Target& set, const std::optional<Fit>& stated,
                               const std::string& owner) {
  const std::vector<Adapter::Part>& parts = adapter.parts;
  const AdapterPlacer placer(set, adapter.has_underscores);
  std::map<std::string_view, std::vector<std::size_t>> components;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    components[placer.component_of(parts[part].key)].push_back(part);
  }
  AdapterPlacement placement;
  placement.places.resize(parts.size());
  // The towers of one model may each be wrapped in their own way.
  constexpr int kMostRoutes = 8;
  for (auto& [component, left] : components) {
    for (int round = 0; round < kMostRoutes && !left.empty(); ++round) {
      std::vector<std::string_view> keys;
      for (const std::size_t part : left) {
        if (votes[part]) keys.emplace_back(parts[part].key);
      }
      const auto route = placer.best_route(keys, round > 0, stated, owner);
      if (round > 0 && !route) break;
      placement.routes.push_back(route.value_or(Route()));
      placement.found += std::erase_if(left, [&](std::size_t part) {
        auto place =
            naming(owner, [&] { return placer.place(parts[part].key, placement.routes.back()); });
        place.route = placement.routes.size() - 1;
        if (round == 0 || place.tensor) placement.places[part] = place;
        return place.tensor.has_value();
      });
      if (stated) break;
    }
  }
  return placement;
}

}  // namespace ckpt
