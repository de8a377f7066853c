#include "ckpt/verify.h"

#include <fmt/core.h>

#include <algorithm>

#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/method_options.h"
#include "support/table.h"

namespace ckpt::cli {
namespace {

using Severity = Finding::Severity;

std::vector<std::pair<std::string, std::size_t>> named_counts(const GraftCounts& counts) {
  return {{"matched", counts.matched},
          {"missing", counts.missing},
          {"shape_mismatched", counts.shape_mismatched},
          {"value_mismatched", counts.value_mismatched},
          {"changed_elsewhere", counts.changed_elsewhere}};
}

const char* proof_of(const VerifyReport& report) { return report.blend ? "blend" : "graft"; }

Json json_of(const std::string& file, const VerifyReport& report) {
  Json json{{"file", file},
            {"ok", report.passed()},
            {"tensors", report.tensors},
            {"crc_checked", report.has_crc},
            {"findings", Json::array()}};
  for (const Finding& finding : report.findings) {
    json["findings"].push_back({{"severity", name(finding.severity)},
                                {"kind", finding.kind},
                                {"subject", finding.subject},
                                {"detail", finding.detail}});
  }
  if (report.graft) {
    for (const auto& [what, count] : named_counts(*report.graft))
      json[proof_of(report)][what] = count;
  }
  if (report.blend) json["method"] = name(*report.blend);
  return json;
}

void print_records(const std::string& file, const VerifyReport& report) {
  Table table;
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::warning) continue;
    const bool fails = finding.severity == Severity::failure;
    table.add({{file},
               {finding.kind, fails ? Colour::red : Colour::dim},
               {finding.subject.empty() ? std::string_view("-") : finding.subject},
               {finding.detail}});
  }
  if (report.graft) {
    std::string counts;
    for (const auto& [what, count] : named_counts(*report.graft)) {
      counts += fmt::format("{}{}={}", counts.empty() ? "" : " ", what, count);
    }
    table.add({{file}, {proof_of(report), Colour::cyan}, {counts}});
  }
  if (report.passed()) {
    table.add(
        {{file},
         {"ok", Colour::green},
         {fmt::format("{}, {}", counted(report.tensors, "tensor"),
                      report.has_crc ? "CRCs checked" : "data unchecked: the file has no CRCs")}});
  }
  table.print();
}

std::string sentence_for(const std::string& file, const Finding& finding) {
  if (finding.kind == "damaged" || finding.kind == "mapping") return finding.detail;
  return fmt::format("{}: {} {}: {}", file, finding.kind, finding.subject, finding.detail);
}

Status check(const std::string& file, const VerifyOptions& options, JsonArray* array) {
  const VerifyReport report = verify(file, options);
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::warning) print_warning(sentence_for(file, finding));
  }
  array != nullptr ? array->add(json_of(file, report)) : print_records(file, report);
  if (report.passed()) return kYes;
  const auto failures = std::ranges::count(report.findings, Severity::failure, &Finding::severity);
  const Finding& first = *std::ranges::find(report.findings, Severity::failure, &Finding::severity);
  throw Error(
      Fault::refused,
      sentence_for(file, first) +
          (failures > 1 ? fmt::format(" (and {})", counted(failures - 1, "more failure")) : ""));
}

Status check_all(const std::vector<std::string>& files, VerifyOptions options,
                 const Command& command) {
  if (options.base.empty() && (options.graft != GraftOptions() || options.blend)) {
    throw Error(Fault::usage, "the options of a merge need --base and --donor");
  }
  options.run = command.run_options();
  JsonArray array;
  Status worst = kYes;
  for (const std::string& file : files) {
    worst = std::max(
        worst, guarded([&] { return check(file, options, command.json() ? &array : nullptr); }));
    if (output_is_terminal()) flush_output();
  }
  if (command.json()) array.close();
  return worst;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  std::vector<std::string> files;
  ckpt::VerifyOptions options;
  ckpt::cli::Command command("ckpt-verify",
                             "Check that checkpoints are whole and sane, or prove a merge.");
  command.arguments("CKPT", files, "The checkpoints");
  command.flag("--strict", options.strict, "Fail on warnings");
  command.flag("--finite", options.finite, "Fail on NaN and Inf");
  command.option("--allow-global", "NAME", options.allowed_globals,
                 "Accept this pickle global, or a glob of them");
  command.option("--like", "MODEL", options.like,
                 "Check that MODEL's load_state_dict would accept it");
  command.option("--base", "BASE", options.base,
                 "Prove that it is a graft into BASE, or a blend of it");
  command.option("--donor", "DONOR", options.donors, "The merge's next input");
  command.mapping_options(options.graft);
  ckpt::cli::MethodOptions method(command);
  return command.run(argc, argv, [&] {
    options.blend = method.blend();
    return ckpt::cli::check_all(files, options, command);
  });
}
