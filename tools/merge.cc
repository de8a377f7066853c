#include "ckpt/merge.h"

#include <fmt/format.h>

#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/table.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string base;
  std::vector<std::string> donors;
  std::string output;
  std::string method;
  bool verbose = false;
  MergeOptions merge;

  bool lists_tensors() const { return verbose || merge.dry_run; }
};

Json json_of(const MergeReport& report, const Settings& settings) {
  const GraftPlan& plan = report.plan;
  Json json{{"outcome", name(report.outcome)},
            {"output", settings.output},
            {"grafted", plan.grafts.size()}};
  for (const char* list : {"mappings", "ties", "gaps"}) json[list] = Json::array();
  for (const GraftPlan::Mapping& mapping : plan.mappings) {
    json["mappings"].push_back({{"donor", settings.donors[mapping.placement.donor]},
                                {"from", mapping.donor_prefix},
                                {"to", mapping.base_prefix},
                                {"tensors", mapping.tensors}});
  }
  for (const GraftPlan::Tie& tie : plan.ties) {
    json["ties"].push_back({{"path", tie.path}, {"tied_to", tie.grafted_path}});
  }
  for (const GraftPlan::Gap& gap : plan.gaps) {
    json["gaps"].push_back({{"kind", name(gap.kind)}, {"name", gap.name}, {"detail", gap.detail}});
  }
  json.update({{"twins", plan.twins}, {"left_out", report.left_out}});
  if (report.refusal) json["refusal"] = report.refusal->what();
  if (!settings.lists_tensors()) return json;
  for (const GraftPlan::Graft& graft : plan.grafts) {
    json["tensors"].push_back(
        {{"donor", settings.donors[graft.donor]}, {"from", graft.donor_key}, {"to", graft.path}});
  }
  return json;
}

void print_plan(const GraftPlan& plan, const Settings& settings) {
  Table table;
  const auto source = [&](std::size_t donor, const std::string& key) {
    return settings.donors.size() > 1 ? settings.donors[donor] + ":" + key : key;
  };
  for (const GraftPlan::Mapping& mapping : plan.mappings) {
    table.add({{"graft", Colour::green},
               {source(mapping.placement.donor, mapping.donor_prefix + "*")},
               {"-> " + mapping.base_prefix + "*"},
               {counted(mapping.tensors, "tensor")}});
  }
  for (const GraftPlan::Graft& graft : plan.grafts) {
    if (settings.lists_tensors()) {
      table.add(
          {{"tensor", Colour::dim}, {source(graft.donor, graft.donor_key)}, {"-> " + graft.path}});
    }
  }
  for (const GraftPlan::Tie& tie : plan.ties) {
    table.add({{"tied", Colour::cyan}, {tie.path}, {"changes with " + tie.grafted_path}});
  }
  for (const GraftPlan::Gap& gap : plan.gaps) {
    table.add(
        {{"gap", Colour::yellow}, {gap.name}, {fmt::format("{}: {}", name(gap.kind), gap.detail)}});
  }
  table.print();
}

Status run_merge(Settings settings, const Command& command) {
  if (settings.output.empty() && !settings.merge.dry_run) {
    throw Error(Fault::usage, "-o OUT is required, unless -n only asks for the plan");
  }
  settings.merge.graft.method_stated = !settings.method.empty();
  settings.merge.run = command.run_options();
  const MergeReport report = merge(settings.base, settings.donors, settings.output, settings.merge);
  const GraftPlan& plan = report.plan;
  command.json() ? print_json(json_of(report, settings)) : print_plan(plan, settings);
  if (report.refusal) throw Error(*report.refusal);

  for (const std::string& option : plan.idle_options) print_warning(option + " matches nothing");
  for (const std::string& twin : plan.twins) {
    print_warning(fmt::format("the donor also fits {}, which stays as it is", twin));
  }
  if (!report.left_out.empty()) {
    print_warning(
        fmt::format("the output's format has no place for {}", fmt::join(report.left_out, ", ")));
  }
  std::string counts = counted(plan.grafts.size(), "tensor") + " grafted";
  if (!plan.ties.empty()) counts += fmt::format(", {} more tied to them", plan.ties.size());
  if (!plan.gaps.empty()) counts += ", " + counted(plan.gaps.size(), "gap");
  switch (report.outcome) {
    case MergeReport::Outcome::current: print_summary(settings.output + " is up to date"); break;
    case MergeReport::Outcome::written:
      print_summary(fmt::format("wrote {}: {}", settings.output, counts));
      break;
    default: print_summary("nothing written; the plan has " + counts);
  }
  return kYes;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command(
      "ckpt-merge", "Graft each donor's tensors into a base, and keep all else in the base.");
  command.argument("BASE", settings.base, "The checkpoint to graft into");
  command.arguments("DONOR", settings.donors, "The checkpoints to take tensors from");
  command.output_options(settings.output, settings.merge.replace);
  command.flag("--update", settings.merge.update, "Rebuild OUT only if an input or option changed");
  command.flag("-n,--dry-run", settings.merge.dry_run, "Print the plan and write nothing");
  command.flag("-v,--verbose", settings.verbose, "List every grafted tensor");
  command.choice("--method", {"graft"}, settings.method,
                 "graft: allow replacing every tensor, or one twice");
  command.mapping_options(settings.merge.graft);
  return command.run(argc, argv, [&] { return run_merge(settings, command); });
}
