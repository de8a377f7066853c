#include "ckpt/diff.h"

#include <fmt/core.h>

#include <map>

#include "ckpt/text.h"
#include "support/changes.h"
#include "support/command.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string before;
  std::string after;
  std::optional<double> absolute;
  std::optional<double> relative;
  std::string page;
  bool replace = false;
  bool quiet = false;
  DiffOptions diff;
};

std::string summary_of(const DiffReport& report) {
  std::map<Change::Kind, std::size_t> counts;
  for (const Change& change : report.changes) ++counts[change.kind];
  std::string text;
  for (const auto& [kind, count] : counts) {
    text += fmt::format("{}{} {}{}", text.empty() ? "" : ", ", count,
                        kind >= Change::Kind::shape ? "changed in " : "", name(kind));
  }
  return fmt::format("{}; {} compared", text.empty() ? "no differences" : text,
                     counted(report.tensors_compared, "tensor"));
}

Status compare(Settings settings, const Command& command) {
  DiffOptions& options = settings.diff;
  options.run = command.run_options();
  if (settings.absolute || settings.relative) {
    options.tolerance = {settings.absolute.value_or(0), settings.relative.value_or(0)};
  }
  const std::vector<Checkpoint> sides = open_all({settings.before, settings.after}, options.run);
  options.any_change = settings.quiet;
  const bool draws = command.has("--html");
  const DiffReport report =
      draws ? diff_to_page(sides[0], sides[1], settings.page, settings.replace, options)
            : diff(sides[0], sides[1], options);
  if (!settings.quiet) {
    if (command.json()) {
      JsonArray array;
      for (const Change& change : report.changes) array.add(json_of(change));
      array.close();
    } else if (!draws) {
      print_changes(report.changes);
    }
    if (draws) {
      print_summary(fmt::format("wrote {}: {}", settings.page, summary_of(report)));
    } else if (!report.changes.empty() || output_is_terminal()) {
      print_summary(summary_of(report));
    }
  }
  return report.changes.empty() ? kYes : kNo;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-diff", "Show how checkpoint B differs from checkpoint A.");
  command.argument("A", settings.before, "The earlier checkpoint");
  command.argument("B", settings.after, "The later checkpoint");
  command.flag("--normalize", settings.diff.normalize,
               "Compare only the weights, without wrapper prefixes");
  command.option("--atol", "X", settings.absolute, "Ignore differences up to X");
  command.option("--rtol", "X", settings.relative, "Ignore differences up to X times B's value");
  command.option("--html", "OUT", settings.page, "Write the differences as a web page instead");
  command.flag("-f,--force", settings.replace, "Replace an existing OUT");
  command.flag("-q,--quiet", settings.quiet, "Print nothing; only the exit status tells");
  return command.run(argc, argv, [&] { return compare(settings, command); });
}
