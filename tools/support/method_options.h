#pragma once

#include <optional>
#include <string>

#include "ckpt/blend.h"
#include "support/command.h"

namespace ckpt::cli {

/// `--method` and the settings of blends, which merge and verify share.
class MethodOptions {
 public:
  explicit MethodOptions(Command& command);
  MethodOptions(const MethodOptions&) = delete;
  MethodOptions& operator=(const MethodOptions&) = delete;

  bool says_graft() const { return method_ == "graft"; }
  /// Nothing for a graft. Throws if a value is not a number, or a setting lacks its method.
  std::optional<BlendOptions> blend() const;

 private:
  std::string method_;
  std::vector<std::string> weights_;
  std::string scale_;
  std::string density_;
  std::string seed_;
  bool new_modules_ = false;
};

}  // namespace ckpt::cli
