#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/adapter.h"
#include "ops/graft_sides.h"

namespace ckpt {

/// Where an adapter's parts go in one weight set.
struct AdapterPlacement {
  struct Route {
    std::string from;
    std::string to;
  };
  struct Place {
    /// The normalized key that the part belongs at.
    std::string key;
    /// Nothing if the set lacks it.
    std::optional<std::size_t> tensor;
    std::size_t route = 0;
  };

  std::vector<Route> routes;
  /// One for each part.
  std::vector<Place> places;
  std::size_t found = 0;
};

/// Only wrappers may differ between the names of the two. `votes` says which parts are evidence.
/// Throws a refusal, naming `owner`, if they fit in several places and none is `stated`.
AdapterPlacement place_adapter(const Adapter& adapter, const std::vector<bool>& votes,
                               const Target& set, const std::optional<Fit>& stated,
                               const std::string& owner);

}  // namespace ckpt
