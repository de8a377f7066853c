#include "ckpt/recipe.h"

#include <nlohmann/json.hpp>

#include "formats/json_file.h"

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
  return with_json(origin.recipe, origin.file + ": its recipe", [&](const nlohmann::json& json) {
    if (const int version = json.at("version"); version > Recipe::kVersion) {
      fail(Fault::unsupported,
           "{}: its recipe has version {}, and this ckpt reads up to {}; upgrade ckpt", origin.file,
           version, Recipe::kVersion);
    }
    return json.get<Recipe>();
  });
}

}  // namespace ckpt
