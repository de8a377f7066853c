#include "ckpt/merge.h"

#include <fmt/format.h>

#include <algorithm>

#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/method_options.h"
#include "support/table.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string base;
  std::vector<std::string> donors;
  std::string output;

  bool verbose = false;
  MergeOptions merge;

  bool lists_tensors() const { return verbose || merge.dry_run; }
  std::string source(std::size_t donor, const std::string& key) const {
    return donors.size() > 1 ? donors[donor] + ":" + key : key;
  }
};

Json json_of(const std::vector<GraftPlan::Mapping>& mappings, const Settings& settings) {
  Json json = Json::array();
  for (const GraftPlan::Mapping& mapping : mappings) {
    json.push_back({{"donor", settings.donors[mapping.placement.donor]},
                    {"from", mapping.donor_prefix},
                    {"to", mapping.base_prefix},
                    {"tensors", mapping.tensors}});
  }
  return json;
}

Json json_of(const GraftPlan& plan, const Settings& settings) {
  Json json{{"grafted", plan.grafts.size()}, {"mappings", json_of(plan.mappings, settings)}};
  for (const char* list : {"ties", "gaps"}) json[list] = Json::array();
  for (const GraftPlan::Tie& tie : plan.ties) {
    json["ties"].push_back({{"path", tie.path}, {"tied_to", tie.grafted_path}});
  }
  for (const GraftPlan::Gap& gap : plan.gaps) {
    json["gaps"].push_back({{"kind", name(gap.kind)}, {"name", gap.name}, {"detail", gap.detail}});
  }
  json["twins"] = plan.twins;
  if (!settings.lists_tensors()) return json;
  for (const GraftPlan::Graft& graft : plan.grafts) {
    json["tensors"].push_back(
        {{"donor", settings.donors[graft.donor]}, {"from", graft.donor_key}, {"to", graft.path}});
  }
  return json;
}

Json json_of(const BlendReport& blend, BlendMethod method, const Settings& settings) {
  Json json{{"method", name(method)},
            {"blended", blend.blended.size()},
            {"mappings", json_of(blend.mappings, settings)},
            {"remarks", Json::array()},
            {"warnings", blend.warnings}};
  for (const auto& [kind, subject, detail] : blend.remarks) {
    json["remarks"].push_back({{"kind", kind}, {"subject", subject}, {"detail", detail}});
  }
  if (settings.lists_tensors()) json["tensors"] = blend.blended;
  return json;
}

Json json_of(const MergeReport& report, const Settings& settings) {
  const std::optional<BlendOptions>& blend = settings.merge.blend;
  Json json{{"outcome", name(report.outcome)}, {"output", settings.output}};
  json.update(blend ? json_of(report.blend, blend->method, settings)
                    : json_of(report.plan, settings));
  json["left_out"] = report.left_out;
  if (report.refusal) json["refusal"] = report.refusal->what();
  return json;
}

void add_mappings(Table& table, std::string_view method,
                  const std::vector<GraftPlan::Mapping>& mappings, const Settings& settings) {
  for (const GraftPlan::Mapping& mapping : mappings) {
    table.add({{method, Colour::green},
               {settings.source(mapping.placement.donor, mapping.donor_prefix + "*")},
               {"-> " + mapping.base_prefix + "*"},
               {counted(mapping.tensors, "tensor")}});
  }
}

void print_plan(const GraftPlan& plan, const Settings& settings) {
  Table table;
  add_mappings(table, "graft", plan.mappings, settings);
  for (const GraftPlan::Graft& graft : plan.grafts) {
    if (settings.lists_tensors()) {
      table.add({{"tensor", Colour::dim},
                 {settings.source(graft.donor, graft.donor_key)},
                 {"-> " + graft.path}});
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

void print_blend(const BlendReport& blend, BlendMethod method, const Settings& settings) {
  Table table;
  add_mappings(table, name(method), blend.mappings, settings);
  for (const std::string& path : blend.blended) {
    if (settings.lists_tensors()) table.add({{"tensor", Colour::dim}, {path}});
  }
  for (const auto& [kind, subject, detail] : blend.remarks) {
    if (kind == "kept" && !settings.lists_tensors()) continue;
    table.add({{kind, kind == "gap" ? Colour::yellow : Colour::cyan}, {subject}, {detail}});
  }
  table.print();
}

void print_warnings(const MergeReport& report) {
  for (const std::string& option : report.plan.idle_options)
    print_warning(option + " matches nothing");
  for (const std::string& twin : report.plan.twins) {
    print_warning(fmt::format("the donor also fits {}, which stays as it is", twin));
  }
  for (const std::string& warning : report.blend.warnings) print_warning(warning);
  if (!report.left_out.empty()) {
    print_warning(
        fmt::format("the output's format has no place for {}", fmt::join(report.left_out, ", ")));
  }
}

std::string counts_of(const GraftPlan& plan) {
  std::string counts = counted(plan.grafts.size(), "tensor") + " grafted";
  if (!plan.ties.empty()) counts += fmt::format(", {} more tied to them", plan.ties.size());
  if (!plan.gaps.empty()) counts += ", " + counted(plan.gaps.size(), "gap");
  return counts;
}

std::string counts_of(const BlendReport& blend, const BlendOptions& options) {
  std::string counts = fmt::format("{} blended by {}", counted(blend.blended.size(), "tensor"),
                                   name(options.method));
  if (options.density) counts += fmt::format(" at density {}", *options.density);
  if (options.seed) counts += fmt::format(" with seed {}", *options.seed);
  if (const auto kept = std::ranges::count(blend.remarks, "kept", &Remark::kind)) {
    counts += fmt::format(", {} kept from the first input", kept);
  }
  if (const auto gaps = std::ranges::count(blend.remarks, "gap", &Remark::kind)) {
    counts += ", " + counted(gaps, "gap");
  }
  return counts;
}

Status run_merge(Settings settings, const MethodOptions& method, const Command& command) {
  if (settings.output.empty() && !settings.merge.dry_run) {
    throw Error(Fault::usage, "-o OUT is required, unless -n only asks for the plan");
  }
  std::optional<BlendOptions>& blend = settings.merge.blend = method.blend();
  if (blend) blend = with_defaults(*blend, settings.donors.size() + 1);
  settings.merge.graft.method_stated = method.says_graft();
  settings.merge.run = command.run_options();
  const MergeReport report = merge(settings.base, settings.donors, settings.output, settings.merge);
  if (command.json()) {
    print_json(json_of(report, settings));
  } else {
    blend ? print_blend(report.blend, blend->method, settings) : print_plan(report.plan, settings);
  }
  if (report.refusal) throw Error(*report.refusal);

  print_warnings(report);
  const std::string counts = blend ? counts_of(report.blend, *blend) : counts_of(report.plan);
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
  ckpt::cli::Command command("ckpt-merge",
                             "Graft each donor's tensors into a base, or blend them with it.");
  command.argument("BASE", settings.base, "The checkpoint to graft into, or the first of a blend");
  command.arguments("DONOR", settings.donors, "The checkpoints or adapters to take tensors from",
                    false);
  command.output_options(settings.output, settings.merge.replace);
  command.flag("--update", settings.merge.update, "Rebuild OUT only if an input or option changed");
  command.flag("-n,--dry-run", settings.merge.dry_run, "Print the plan and write nothing");
  command.flag("-v,--verbose", settings.verbose, "List every tensor that changes");
  ckpt::cli::MethodOptions method(command);
  command.mapping_options(settings.merge.graft);
  return command.run(argc, argv, [&] { return run_merge(settings, method, command); });
}
