#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/blend.h"
#include "ckpt/graft.h"

namespace ckpt {

/// How a merged file was made. docs/recipe.md specifies its JSON.
struct Recipe {
  /// The newest. A graft needs only version 1, and is written as that.
  static constexpr int kVersion = 2;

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
  /// Nothing for a graft.
  std::optional<BlendOptions> blend;
};

std::string to_json(const Recipe& recipe);

/// Nothing if the file has none. Throws if it is damaged or from a newer version.
std::optional<Recipe> recipe_of(const Checkpoint& checkpoint);

}  // namespace ckpt
