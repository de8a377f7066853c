#include "support/completions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ckpt/dtype.h"
#include "ckpt/text.h"

namespace ckpt::cli {
namespace {

using Words = std::vector<std::string>;

/// A placeholder that is not known to be something else is taken for a file.
bool names_file(std::string_view placeholder) {
  constexpr std::array kOthers{
      "DIM",  "GLOB", "GRID",   "GROUPS", "HOST",        "JSON",    "KEY",   "N",    "NAME", "P",
      "PATH", "PORT", "PREFIX", "REGEX",  "REPLACEMENT", "SECONDS", "SHAPE", "SIZE", "X"};
  return placeholder.find_first_of(",=") == std::string_view::npos &&
         std::ranges::find(kOthers, placeholder) == kOthers.end();
}

Words choices_for(const Parameter& parameter, std::string_view placeholder) {
  if (placeholder != "DTYPE") return parameter.choices;
  Words names;
  for (int i = 0; is_floating(static_cast<DType>(i)); ++i) {
    names.emplace_back(name(static_cast<DType>(i)));
  }
  return names;
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

/// `:MESSAGE:ACTION` for each value, as `_arguments` takes them.
std::string zsh_values(const Parameter& parameter) {
  std::string values;
  for (const std::string& placeholder : parameter.placeholders) {
    const Words choices = choices_for(parameter, placeholder);
    const std::string action = !choices.empty() ? fmt::format("({})", fmt::join(choices, " "))
                               : names_file(placeholder) ? "_files"
                                                         : " ";
    values += fmt::format(":{}:{}", with_backslashes(placeholder, ":\\"), action);
  }
  return values;
}

}  // namespace

std::string bash_completions(const std::string& program, const std::vector<Parameter>& parameters) {
  Words options;
  std::string cases;
  for (const Parameter& parameter : parameters) {
    options.insert(options.end(), parameter.names.begin(), parameter.names.end());
    if (parameter.names.empty() || parameter.placeholders.empty()) continue;
    const std::string& placeholder = parameter.placeholders.front();
    const Words choices = choices_for(parameter, placeholder);
    if (choices.empty() && names_file(placeholder)) continue;
    cases += fmt::format("    {}) words='{}' ;;\n", fmt::join(parameter.names, " | "),
                         fmt::join(choices, " "));
  }
  return fmt::format(R"sh(_{0}_complete() {{
  local option=$3 words
  # Bash makes three words of --name=value.
  [[ $option == = ]] && option=${{COMP_WORDS[COMP_CWORD - 2]}}
  case $option in
{1}    *)
      [[ $2 == -* ]] || {{ compopt -o default; return; }}
      words='{2}'
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -F _{0}_complete {0})sh",
                     program, cases, fmt::join(options, " "));
}

std::string zsh_completions(const std::string& program, const std::vector<Parameter>& parameters) {
  std::string script = fmt::format("#compdef {}\n_arguments -s -S", program);
  const auto add = [&](const std::string& rule) { script += " \\\n  " + shell_quoted(rule); };
  for (const Parameter& parameter : parameters) {
    const std::string values = zsh_values(parameter);
    if (parameter.names.empty()) add((parameter.repeats ? "*" : "") + values);
    const std::string lead =
        parameter.repeats ? "*" : fmt::format("({})", fmt::join(parameter.names, " "));
    for (const std::string& name : parameter.names) {
      const char* joiner = values.empty() ? "" : name.starts_with("--") ? "=" : "+";
      add(fmt::format("{}{}{}[{}]{}", lead, name, joiner, with_backslashes(parameter.help, "[]\\"),
                      values));
    }
  }
  return script;
}

}  // namespace ckpt::cli
