#pragma once

#include <optional>
#include <vector>

#include "formats/pack/survey.h"

namespace ckpt::ckz {

/// What can stand in for a region, or help to store it.
struct Match {
  /// An earlier region with the very same bytes.
  std::optional<std::size_t> twin;
  /// Its likeliest counterpart in the base. It is a guess, which each chunk takes only if it gains.
  const Region* partner = nullptr;
  /// Whether a sample of the partner is the same.
  bool looks_unchanged = false;
};

/// A match for each of `regions`. The partners point into `base`.
std::vector<Match> match(const std::vector<Region>& regions, const std::vector<Region>& base,
                         const RunOptions& run);

}  // namespace ckpt::ckz
