#include "ckpt/edit.h"

#include "support/changes.h"
#include "support/command.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string input;
  std::string output;
  EditOptions edit;
};

std::vector<Edit> edits_of(const Command& command) {
  std::vector<Edit> edits;
  for (const Edit& step : command.steps()) {
    const std::vector<Edit> more =
        step.name == "edits" ? read_edits(step.arguments.front()) : std::vector{step};
    edits.insert(edits.end(), more.begin(), more.end());
  }
  if (edits.empty()) throw Error(Fault::usage, "no edit is given", {"try ckpt-edit --help"});
  return edits;
}

Status run_edits(Settings settings, const Command& command) {
  EditOptions& options = settings.edit;
  if (options.in_place ? !settings.output.empty() : settings.output.empty() && !options.dry_run) {
    throw Error(Fault::usage, "give one of -o OUT and -i, or -n to see the effect",
                {"try ckpt-edit --help"});
  }
  options.output = settings.output;
  options.run = command.run_options();
  const EditReport report = edit(settings.input, edits_of(command), options);
  const std::string output =
      options.in_place ? split_argument(settings.input).first : settings.output;
  if (command.json()) {
    Json json{{"output", options.dry_run ? Json() : Json(output)},
              {"remarks", json_of(report.remarks)},
              {"warnings", report.warnings},
              {"changes", Json::array()}};
    for (const Change& change : report.changes) json["changes"].push_back(json_of(change));
    print_json(json);
  } else {
    print_remarks(report.remarks);
    print_changes(report.changes);
  }
  for (const std::string& warning : report.warnings) print_warning(warning);
  print_summary(options.dry_run ? "nothing written" : summary_of_writing(output, report.remarks));
  return kYes;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-edit", "Get a checkpoint into the shape that a model wants.");
  command.argument("CKPT", settings.input, "The checkpoint");
  command.output_options(settings.output, settings.edit.replace);
  command.flag("-i,--in-place", settings.edit.in_place, "Replace CKPT, whole or not at all");
  command.flag("-n,--dry-run", settings.edit.dry_run,
               "Show the effect as a diff and write nothing");
  for (const ckpt::EditKind& kind : ckpt::edit_kinds()) {
    command.step(kind.name, kind.parameters, kind.summary);
  }
  command.step("edits", {"FILE"}, "Apply the edits listed in a JSON file");
  return command.run(argc, argv, [&] { return run_edits(settings, command); });
}
