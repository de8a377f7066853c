#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "distributed/launcher.h"

namespace ckpt::train {

/// The command line, beside what it changes in the config.
struct Options {
  std::string output_dir;
  std::string tuning;
  std::string resume;
  std::vector<std::string> allowed_changes;
  std::string device = "auto";
  unsigned threads = 0;
  bool json = false;
  bool dry_run = false;
  bool eval_only = false;
  bool profile = false;
  LaunchOptions launch;
  /// As it was typed.
  std::string command;
};

/// Does on one rank what the options ask for.
void run_rank(const Options& options, const Config& config, const Placement& placement);

}  // namespace ckpt::train
