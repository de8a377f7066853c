#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/graft.h"

namespace ckpt {

/// How a merged file was made. docs/recipe.md specifies its JSON.
struct Recipe {
  static constexpr int kVersion = 1;

  struct Input {
    /// Without its directory.
    std::string name;
    std::string selection;
    std::string fingerprint;
  };

  GraftOptions options;
  /// The base, then the donors.
  std::vector<Input> inputs;
  std::vector<Placement> placements;
  /// Of the file that carries the recipe.
  std::string fingerprint;
};

std::string to_json(const Recipe& recipe);

/// Nothing if the file has none. Throws if it is damaged or from a newer version.
std::optional<Recipe> recipe_of(const Checkpoint& checkpoint);

}  // namespace ckpt
