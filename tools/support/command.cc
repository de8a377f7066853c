#include "support/command.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <sstream>

#include "ckpt/error.h"
#include "support/completions.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

constexpr const char* kSteps = "Edits, applied in the order given";

Parameter parameter_of(const CLI::Option& option) {
  Parameter parameter{.help = option.get_description()};
  for (const std::string& name : option.get_snames()) parameter.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) parameter.names.push_back("--" + name);
  std::istringstream text(parameter.names.empty() ? option.get_name() : option.get_option_text());
  for (std::string word; text >> word;) parameter.placeholders.push_back(word);
  parameter.repeats = option.get_expected_max() > 1 || option.get_group() == kSteps;
  return parameter;
}

}  // namespace

Command::Command(const std::string& name, const std::string& summary)
    : app_(std::make_unique<CLI::App>(summary, name)) {
  set_program_name(name);
  app_->set_version_flag("--version", name + " " CKPT_VERSION, "Print the version and exit");
  app_->footer("A checkpoint is FILE, or FILE:PATH for a subtree. The manual is " + name +
               "(1).\n");
}

Command::~Command() = default;

void Command::argument(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("")->required();
}

void Command::arguments(const std::string& name, std::vector<std::string>& values,
                        const std::string& help, bool required) {
  app_->add_option(name, values, help)->type_name("")->required(required);
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

void Command::option(const std::string& names, const std::string& placeholder, std::string& value,
                     const std::string& help) {
  app_->add_option(names, value, help)->option_text(placeholder);
}

void Command::option(const std::string& names, const std::string& placeholder,
                     std::vector<std::string>& values, const std::string& help) {
  app_->add_option(names, values, help + " (repeatable)")
      ->allow_extra_args(false)
      ->option_text(placeholder);
}

void Command::option(const std::string& names, const std::string& placeholder,
                     std::optional<double>& value, const std::string& help) {
  const auto take = [&value, names](double given) {
    if (!(given >= 0)) throw CLI::ValidationError(names, "must be 0 or more");
    value = given;
  };
  app_->add_option_function<double>(names, take, help)->option_text(placeholder);
}

void Command::option(const std::string& names, const std::string& placeholder, unsigned& value,
                     const std::string& help, int least) {
  const auto take = [&value, names, least](int given) {
    if (given < least) throw CLI::ValidationError(names, fmt::format("must be {} or more", least));
    value = given;
  };
  app_->add_option_function<int>(names, take, help)->option_text(placeholder);
}

void Command::choice(const std::string& names, const std::vector<std::string>& choices,
                     std::string& value, const std::string& help) {
  const CLI::Option* option =
      app_->add_option(names, value, help)->check(CLI::IsMember(choices))->option_text("NAME");
  choices_[option] = choices;
}

void Command::step(std::string_view name, const std::vector<std::string_view>& placeholders,
                   std::string_view help) {
  const std::string option = fmt::format("--{}", name);
  if (placeholders.empty()) {
    app_->add_flag(option)->description(std::string(help))->disable_flag_override()->group(kSteps);
    return;
  }
  app_->add_option(option)
      ->description(std::string(help))
      ->type_size(static_cast<int>(placeholders.size()))
      ->expected(1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->option_text(fmt::format("{}", fmt::join(placeholders, " ")))
      ->group(kSteps);
}

std::vector<Edit> Command::steps() const {
  std::vector<Edit> steps;
  std::map<const CLI::Option*, std::size_t> taken;
  // An option stands in the order once for each of its values.
  for (const CLI::Option* option : app_->parse_order()) {
    if (option->get_group() != kSteps) continue;
    const std::size_t index = taken[option]++;
    const auto size = static_cast<std::size_t>(option->get_items_expected_min());
    if (size == 0 || index % size == 0) steps.push_back({option->get_single_name()});
    if (size > 0) steps.back().arguments.push_back(option->results().at(index));
  }
  return steps;
}

void Command::output_options(std::string& output, bool& replace) {
  option("-o,--output", "OUT", output, "Write safetensors for that extension, else PyTorch's zip");
  flag("-f,--force", replace, "Replace an existing OUT");
}

void Command::mapping_options(GraftOptions& options) {
  option("--strip", "PREFIX", options.strip, "Remove PREFIX from the donor's keys");
  option("--into", "PREFIX", options.into, "Put the donor's keys under PREFIX in the base");
  option("--include", "GLOB", options.include, "Graft or blend only the keys that match");
  option("--exclude", "GLOB", options.exclude, "Do not graft or blend the keys that match");
  option("--leave", "GLOB", options.leave, "Leave the base's keys that match as they are");
  option("--only", "PATH", options.only, "Change this weight set and no other");
  option("--wrap", "KEY", options.wrap, "Nest a flat base under KEY");
  flag("--cast", options.cast, "Give grafted tensors the base's dtypes");
  flag("--partial", options.partial, "Let every gap through");
}

bool Command::has(const std::string& name) const { return app_->count(name) > 0; }

RunOptions Command::run_options() const { return {threads_, progress_bar()}; }

std::string Command::completions(const std::string& shell) const {
  std::vector<Parameter> parameters;
  for (const CLI::Option* option : app_->get_options()) {
    if (option->get_group().empty()) continue;
    parameters.push_back(parameter_of(*option));
    if (choices_.contains(option)) parameters.back().choices = choices_.at(option);
  }
  return (shell == "bash" ? bash_completions : zsh_completions)(app_->get_name(), parameters);
}

int Command::run(int argc, char** argv, const std::function<Status()>& job) {
  flag("--json", json_, "Print JSON");
  option("-j,--threads", "N", threads_, "Use N threads (default: the cores available)");
  // The build calls this, so --help leaves it out. Like --version, it needs no other argument.
  const auto print_completions = [this](const std::string& shell) {
    throw CLI::CallForVersion(completions(shell), 0);
  };
  app_->add_option_function<std::string>("--completions", print_completions)
      ->check(CLI::IsMember({"bash", "zsh"}))
      ->group("");
  // A parent may have left SIGPIPE ignored. A file size limit should be an error, not a core dump.
  std::signal(SIGPIPE, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  // A distributed checkpoint has a file for each rank, and all stay open.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  try {
    app_->parse(argc, argv);
  } catch (const CLI::Success& done) {
    return app_->exit(done);
  } catch (const CLI::ParseError& error) {
    print_error(Error(Fault::usage, error.what(), {"try " + app_->get_name() + " --help"}));
    return kTrouble;
  }
  const Status status = guarded(job);
  return guarded([&] {
    flush_output();
    return status;
  });
}

Status guarded(const std::function<Status()>& job) {
  try {
    return job();
  } catch (const Error& error) {
    print_error(error);
    return error.fault() == Fault::refused ? kNo : kTrouble;
  } catch (const std::bad_alloc&) {
    print_error(Error(Fault::io, "out of memory"));
  } catch (const std::exception& error) {
    print_error(Error(Fault::io, error.what()));
  }
  return kTrouble;
}

}  // namespace ckpt::cli
