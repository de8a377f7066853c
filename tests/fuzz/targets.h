#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ckpt::fuzz {

struct Target {
  /// Returns for any input. Whatever else it does is a finding.
  void (*run)(std::string_view input);
  bool has_json = false;
};

const std::map<std::string, Target>& targets();

}  // namespace ckpt::fuzz
