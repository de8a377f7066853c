#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/edit.h"
#include "ckpt/graft.h"
#include "ckpt/run.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace ckpt::cli {

enum Status : int { kYes = 0, kNo = 1, kTrouble = 2 };

/// A program's command line, and the frame around its work. It also keeps CLI11, which is slow to
/// compile, to one source file. Names are as CLI11 takes them: `-o,--output`.
class Command {
 public:
  Command(const std::string& name, const std::string& summary);
  ~Command();

  void argument(const std::string& name, std::string& value, const std::string& help);
  void arguments(const std::string& name, std::vector<std::string>& values, const std::string& help,
                 bool required = true);
  void flag(const std::string& names, bool& value, const std::string& help);
  void option(const std::string& names, const std::string& placeholder, std::string& value,
              const std::string& help);
  /// Repeatable, with one value each time.
  void option(const std::string& names, const std::string& placeholder,
              std::vector<std::string>& values, const std::string& help);
  /// Not negative.
  void option(const std::string& names, const std::string& placeholder,
              std::optional<double>& value, const std::string& help);
  void option(const std::string& names, const std::string& placeholder, unsigned& value,
              const std::string& help, int least = 1);
  void choice(const std::string& names, const std::vector<std::string>& choices, std::string& value,
              const std::string& help);
  /// An option with a value for each placeholder, whose uses `steps` gives in order with the
  /// others'.
  void step(std::string_view name, const std::vector<std::string_view>& placeholders,
            std::string_view help);
  std::vector<Edit> steps() const;
  void output_options(std::string& output, bool& replace);
  /// The options that merge and verify share.
  void mapping_options(GraftOptions& options);

  /// Parses the command line, runs `job`, and turns an error into a message and an exit status.
  int run(int argc, char** argv, const std::function<Status()>& job);

  /// Whether the option was given, even if with an empty value.
  bool has(const std::string& name) const;
  bool json() const { return json_; }
  /// The thread count, and a progress bar if standard error is a terminal.
  RunOptions run_options() const;

 private:
  /// The script that completes this program's arguments in `bash` or `zsh`.
  std::string completions(const std::string& shell) const;

  std::unique_ptr<CLI::App> app_;
  std::map<const CLI::Option*, std::vector<std::string>> choices_;
  bool json_ = false;
  unsigned threads_ = 0;
};

/// Runs `job`; if it throws, prints the error and returns the status for it.
Status guarded(const std::function<Status()>& job);

}  // namespace ckpt::cli
