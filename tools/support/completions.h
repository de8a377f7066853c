#pragma once

#include <string>
#include <vector>

namespace ckpt::cli {

/// An option or a positional argument, as a shell needs to know it.
struct Parameter {
  /// `-o` and `--output`; none for a positional argument.
  std::vector<std::string> names;
  /// One for each value.
  std::vector<std::string> placeholders;
  /// What its value must be one of, if that is so.
  std::vector<std::string> choices;
  std::string help;
  bool repeats = false;
};

std::string bash_completions(const std::string& program, const std::vector<Parameter>& parameters);
std::string zsh_completions(const std::string& program, const std::vector<Parameter>& parameters);

}  // namespace ckpt::cli
