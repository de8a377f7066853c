#include "ckpt/pack.h"

#include <fmt/core.h>

#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string input;
  std::string output;
  std::string base;
  PackOptions pack;
};

std::string summary_of(const Settings& settings, const PackReport& report) {
  std::string text = fmt::format(
      "wrote {}: {}, {:.1f}% of {}", settings.output, human_bytes(report.packed_bytes),
      100.0 * static_cast<double>(report.packed_bytes) / static_cast<double>(report.original_bytes),
      human_bytes(report.original_bytes));
  if (report.duplicate_bytes > 0) {
    text += fmt::format("; {} of duplicates", human_bytes(report.duplicate_bytes));
  }
  if (report.unchanged_bytes > 0) {
    text += fmt::format("; {} as in the base", human_bytes(report.unchanged_bytes));
  }
  if (settings.pack.remove_input) text += "; removed " + settings.input;
  return text;
}

Status run_pack(Settings settings, const Command& command) {
  if (settings.output.empty()) {
    settings.output = settings.input;
    if (!settings.output.ends_with(kPackExtension)) settings.output += kPackExtension;
  }
  settings.pack.base = settings.base;
  settings.pack.run = command.run_options();
  const PackReport report = pack(settings.input, settings.output, settings.pack);
  if (command.json()) {
    print_json({{"output", settings.output},
                {"base", settings.base.empty() ? Json() : Json(settings.base)},
                {"original_bytes", report.original_bytes},
                {"packed_bytes", report.packed_bytes},
                {"duplicate_bytes", report.duplicate_bytes},
                {"unchanged_bytes", report.unchanged_bytes},
                {"removed", settings.pack.remove_input},
                {"warnings", report.warnings}});
  }
  for (const std::string& warning : report.warnings) print_warning(warning);
  print_summary(summary_of(settings, report));
  return kYes;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-pack",
                             "Compress a checkpoint into a pack that every tool reads in place.");
  command.argument("FILE", settings.input, "A checkpoint that is one file");
  command.option("-o,--output", "OUT", settings.output, "The pack to write (default: FILE.ckz)");
  command.flag("-f,--force", settings.pack.replace, "Replace an existing OUT");
  command.option("--base", "CKPT", settings.base, "Store only what differs from CKPT");
  command.flag("--rm", settings.pack.remove_input,
               "Remove FILE once the pack has been read back and checked");
  return command.run(argc, argv, [&] { return run_pack(settings, command); });
}
