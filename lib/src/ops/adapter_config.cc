#include "ops/adapter_config.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "ckpt/text.h"
#include "ckpt/tree.h"
#include "formats/json_file.h"
#include "io/temporaries.h"

namespace ckpt {
namespace {

using Json = nlohmann::ordered_json;

/// As Python's `bool`.
bool is_set(const Json& value) {
  return value.is_string() ? !value.get_ref<const std::string&>().empty()
                           : !value.empty() && value != false;
}

bool is_set(const Json& config, const char* key) { return is_set(config.value(key, Json())); }

/// PEFT gains variants all the time, each with a `use_*` or `*_config` of its own. So this lists
/// those that are known not to change what folding means.
void refuse_other_kinds(const Json& config, const std::string& file) {
  const auto refuse = [&](const std::string& what, std::string_view advice = "") {
    fail(Fault::refused, "{}: {} is not handled; only plain LoRA can be folded{}", file, what,
         advice);
  };
  const std::string type = config.value("peft_type", "LORA");
  if (type != "LORA") refuse("the adapter type " + type);
  if (is_set(config, "use_dora")) refuse("DoRA (use_dora)");
  for (const auto& [key, value] : config.items()) {
    const bool is_variant =
        glob_matches(
            "@(use_*|*_config|layer_replication|target_parameters|trainable_token_indices|"
            "alora_invocation_tokens)",
            key) &&
        !glob_matches("@(use_rslora|@(eva|corda|astra|loftq|lora_ga|megatron|runtime)_config)",
                      key);
    if (is_variant && is_set(value)) refuse(key);
  }
  const Json start = config.value("init_lora_weights", Json());
  if (start.is_string() &&
      !glob_matches("@(gaussian|eva|orthogonal|mica|nora)", lower_case(start.get<std::string>()))) {
    refuse("init_lora_weights " + start.get<std::string>(),
           ". It was trained on an altered base: if that is BASE, set init_lora_weights to true");
  }
}

}  // namespace

std::optional<std::filesystem::path> adapter_config_of(const Origin& origin) {
  const std::filesystem::path file =
      parent_of(origin.members.empty() ? std::filesystem::path(origin.file)
                                       : origin.members.front()) /
      "adapter_config.json";
  return std::filesystem::exists(file) ? std::optional(file) : std::nullopt;
}

AdapterConfig::AdapterConfig(const SourcePtr& json, const std::string& name, std::string prefix)
    : prefix_(std::move(prefix)) {
  with_json<Json>(json, name, [&](const Json& all) {
    if (!all.contains(prefix_ + "r")) prefix_.clear();
    Json config = Json::object();
    for (const auto& [key, value] : all.get_ref<const Json::object_t&>()) {
      if (key.starts_with(prefix_)) config[key.substr(prefix_.size())] = value;
    }
    refuse_other_kinds(config, name);
    if (!config.contains("r"))
      fail(Fault::refused, "{}: it states no rank (r); is it LoRA's?", name);
    const auto setting = [&](const char* key, const char* patterns) {
      constexpr double kDefault = 8;
      Setting setting{config.value(key, kDefault)};
      if (!is_set(config, patterns)) return setting;
      for (const auto& [pattern, value] : config[patterns].items()) {
        const auto regex = std::make_shared<RE2>("(.*\\.)?(" + pattern + ")", RE2::Quiet);
        if (!regex->ok()) {
          fail(Fault::unsupported, "{}: {} has a pattern that cannot be used: {}", name, patterns,
               regex->error());
        }
        setting.patterns.emplace_back(regex, value.get<double>());
      }
      return setting;
    };
    rank_ = setting("r", "rank_pattern");
    alpha_ = setting("lora_alpha", "alpha_pattern");
    is_rank_stabilized_ = is_set(config, "use_rslora");
    fan_in_fan_out = is_set(config, "fan_in_fan_out");
    ties_adapters = is_set(config, "ensure_weight_tying");
    if (is_set(config, "modules_to_save")) config["modules_to_save"].get_to(saved_modules_);
  });
}

double AdapterConfig::Setting::of(const std::string& module) const {
  for (const auto& [regex, value] : patterns) {
    if (RE2::FullMatch(module, *regex)) return value;
  }
  return usual;
}

double AdapterConfig::scale_of(const std::string& module) const {
  const double rank = rank_of(module);
  return alpha_.of(module.substr(prefix_.size())) / (is_rank_stabilized_ ? std::sqrt(rank) : rank);
}

bool AdapterConfig::saves_whole(const std::string& key) const {
  return std::ranges::any_of(saved_modules_, [&](const std::string& module) {
    return key.find(module + ".") != std::string::npos;
  });
}

}  // namespace ckpt
