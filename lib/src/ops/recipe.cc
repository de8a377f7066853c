#include "ckpt/recipe.h"

#include <nlohmann/json.hpp>

#include "formats/json_file.h"

namespace ckpt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GraftOptions, strip, into, include, exclude, leave, only, wrap,
                                   cast, partial, method_stated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, donor, weight_set, from, to)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe::Input, name, selection, fingerprint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe, options, inputs, placements, fingerprint)

namespace {

template <typename T>
void put(nlohmann::json& json, const char* key, const std::optional<T>& value) {
  if (value) json[key] = *value;
}

template <typename T>
void take(const nlohmann::json& json, const char* key, std::optional<T>& value) {
  if (json.contains(key)) value = json[key].get<T>();
}

BlendOptions blend_of(const nlohmann::json& recipe) {
  const nlohmann::json& json = recipe.at("blend");
  BlendOptions blend{.method = blend_method_named(recipe.at("method").get<std::string>()),
                     .weights = json.at("weights"),
                     .new_modules = json.at("new_modules")};
  take(json, "scale", blend.scale);
  take(json, "density", blend.density);
  take(json, "seed", blend.seed);
  return blend;
}

}  // namespace

std::string to_json(const Recipe& recipe) {
  nlohmann::json json = recipe;
  json["format"] = "ckpt recipe";
  json["version"] = recipe.blend ? 2 : 1;
  json["method"] = recipe.blend ? name(recipe.blend->method) : "graft";
  if (const auto& blend = recipe.blend) {
    json["blend"] = {{"weights", blend->weights}, {"new_modules", blend->new_modules}};
    put(json["blend"], "scale", blend->scale);
    put(json["blend"], "density", blend->density);
    put(json["blend"], "seed", blend->seed);
  }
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
    auto recipe = json.get<Recipe>();
    if (json.at("method") != "graft")
      recipe.blend = naming(origin.file, [&] { return blend_of(json); });
    return recipe;
  });
}

}  // namespace ckpt
