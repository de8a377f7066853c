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
  /// Throws a refusal that names any kind of adapter other than plain LoRA.
  explicit AdapterConfig(const std::filesystem::path& file);

  double rank_of(const std::string& module) const { return rank_.of(module); }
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

  Setting rank_;
  Setting alpha_;
  bool is_rank_stabilized_ = false;
  std::vector<std::string> saved_modules_;
};

}  // namespace ckpt
