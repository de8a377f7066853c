#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/measure.h"

namespace ckpt {

struct Change {
  enum class Kind { added, removed, renamed, shape, dtype, value };

  Kind kind = Kind::value;
  /// Where it is now, or was if it is removed or renamed. A renamed prefix ends in `*`.
  std::string path;
  /// Descriptions of the two sides. For a rename, `after` is the new path.
  std::string before;
  std::string after;
  /// The elements that were compared, or the values that a rename covers.
  std::uint64_t total = 0;
  /// For tensors of one shape.
  std::optional<Distance> distance;
  /// Whether `distance` has more than a count.
  bool has_magnitudes = false;
};
std::string_view name(Change::Kind kind);

struct DiffOptions {
  /// Compare only the one weight set of each side, under normalized keys.
  bool normalize = false;
  /// Without one, elements are equal if their bits are.
  std::optional<Tolerance> tolerance;
  /// Only whether there is a change matters: the list may be incomplete, and has no magnitudes.
  bool any_change = false;
  RunOptions run;
};

struct DiffReport {
  std::vector<Change> changes;
  /// Tensors that both sides have.
  std::size_t tensors_compared = 0;
};

DiffReport diff(const Checkpoint& before, const Checkpoint& after, const DiffOptions& options = {});

/// `diff`, which also writes all that it found as one self-contained HTML page, whole or not at
/// all, and never over an input. It ignores `any_change`.
DiffReport diff_to_page(const Checkpoint& before, const Checkpoint& after,
                        const std::filesystem::path& page, bool replace,
                        const DiffOptions& options = {});

}  // namespace ckpt
