#pragma once

#include <vector>

#include "formats/pack/extents.h"
#include "formats/pack/matching.h"

namespace ckpt::ckz {

/// How a file is cut into chunks. It depends on the files alone, and not on threads.
struct Plan {
  struct Cut {
    /// Within `store`.
    Range range;
    /// Nothing for the checkpoint's structure.
    std::optional<Element> element;
    bool has_partner = false;
  };

  SourcePtr store;
  std::vector<Cut> cuts;
  /// The file, as ranges of the store.
  Extents original;
  /// The store, as ranges of the base. It means nothing for a cut without a partner.
  Extents partners;
};

Plan plan_chunks(const SourcePtr& file, const std::vector<Region>& regions,
                 const std::vector<Match>& matches);

}  // namespace ckpt::ckz
