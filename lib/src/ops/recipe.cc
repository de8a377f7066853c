#include "ckpt/recipe.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"

namespace ckpt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GraftOptions, strip, into, include, exclude, leave, only, wrap,
                                   cast, partial, method_stated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, donor, weight_set, from, to)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe::Input, name, selection, fingerprint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe, options, inputs, placements, fingerprint)

std::string to_json(const Recipe& recipe) {
  nlohmann::json json = recipe;
  json["format"] = "ckpt recipe";
  json["version"] = Recipe::kVersion;
  json["method"] = "graft";
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<Recipe> recipe_of(const Checkpoint& checkpoint) {
  const Origin& origin = checkpoint.origin;
  if (!origin.recipe) return std::nullopt;
  constexpr std::uint64_t kLongestRecipe = 16 << 20;
  if (origin.recipe->size() > kLongestRecipe)
    fail(Fault::damaged, "{}: its recipe is too long to be one", origin.file);
  try {
    const auto json = nlohmann::json::parse(read_all(origin.recipe));
    if (const int version = json.at("version"); version > Recipe::kVersion) {
      fail(Fault::unsupported,
           "{}: its recipe has version {}, and this ckpt reads up to {}; upgrade ckpt", origin.file,
           version, Recipe::kVersion);
    }
    return json.get<Recipe>();
  } catch (const nlohmann::json::exception& error) {
    fail(Fault::damaged, "{}: its recipe is damaged: {}", origin.file, error.what());
  }
}

}  // namespace ckpt
