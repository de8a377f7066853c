#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"

namespace re2 {
class RE2;
}

namespace ckpt {

/// PEFT's `adapter_config.json` beside an adapter's weights, if there is one.
std::optional<std::filesystem::path> adapter_config_of(const Origin& origin);

/// What folding needs of that file.
class AdapterConfig {
 public:
  /// Throws a refusal that names any kind of adapter other than plain LoRA. diffusers has the
  /// settings for each part of a pipeline in one object, each under the part's `prefix`.
  AdapterConfig(const SourcePtr& json, const std::string& name, std::string prefix = "");

  double rank_of(const std::string& module) const {
    return rank_.of(module.substr(prefix_.size()));
  }
  double scale_of(const std::string& module) const;
  /// Whether `key` is in one of `modules_to_save`.
  bool saves_whole(const std::string& key) const;

  bool fan_in_fan_out = false;
  bool ties_adapters = false;

 private:
  struct Setting {
    double usual = 0;
    std::vector<std::pair<std::shared_ptr<const re2::RE2>, double>> patterns;

    double of(const std::string& module) const;
  };

  std::string prefix_;
  Setting rank_;
  Setting alpha_;
  bool is_rank_stabilized_ = false;
  std::vector<std::string> saved_modules_;
};

}  // namespace ckpt
