#include "ckpt/verify.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/comparison.h"
#include "ops/known_globals.h"
#include "ops/verify_graft.h"
#include "ops/verify_like.h"

namespace ckpt {
namespace {

using Severity = Finding::Severity;

/// A record that has failed its check refuses even an empty read.
std::optional<Error> known_damage(const Source& source) {
  try {
    source.read(0, {});
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

class Verifier {
 public:
  Verifier(const Checkpoint& checkpoint, const VerifyOptions& options, VerifyReport& report)
      : checkpoint_(checkpoint),
        options_(options),
        report_(report),
        values_(list_values(checkpoint.root())) {
    report.has_crc = checkpoint.origin.has_crc;
    report.tensors =
        std::ranges::count_if(values_, [](const Entry& entry) { return entry.node() != nullptr; });
  }

  void check_globals() {
    for (const std::string& global : checkpoint_.origin.globals) {
      const auto allows = [&](const std::string& glob) { return glob_matches(glob, global); };
      if (is_known_global(global) || std::ranges::any_of(options_.allowed_globals, allows)) {
        continue;
      }
      add(Severity::warning, "global", global,
          "loading the file in Python would import it and may run it; --allow-global accepts it");
    }
  }

  void check_data(const std::optional<GraftProof>& proof) {
    Comparison comparison({.non_finite = true});
    if (proof) proof->compare(checkpoint_.root(), values_, comparison);
    for (const Entry& entry : values_) {
      if (!proof && entry.node() != nullptr) comparison.read_only(entry.path, *entry.node());
    }
    if (!proof) {
      for (const Entry& entry : hidden_tensors(values_)) {
        if (entry.node() != nullptr) comparison.read_only(entry.path, *entry.node());
      }
    }
    read_what_no_tensor_views(comparison);
    std::vector<std::pair<std::string, NonFinite>> non_finite;
    comparison.on_non_finite = [&](const std::string& path, const NonFinite& counts) {
      non_finite.emplace_back(path, counts);
    };
    comparison.on_damage = [&](const std::string& path, const Error& error) {
      add_damage(path, error);
    };
    const std::vector<Change> changes = comparison.finish(options_.run);

    if (!damage_messages_.empty()) blame_views_of_damaged_storages();
    for (const auto& [path, counts] : non_finite) {
      if (damaged_.contains(path)) continue;
      if (counts.nans > 0) {
        add(options_.finite ? Severity::failure : Severity::warning, "nan", path,
            counted(counts.nans, "NaN value"));
      }
      if (counts.infs > 0) {
        add(options_.finite ? Severity::failure : Severity::note, "inf", path,
            counted(counts.infs, "Inf value"));
      }
    }
    if (proof) proof->judge(changes, damaged_, report_);
  }

  bool found_damage() const { return !damage_messages_.empty(); }

 private:
  void add(Severity severity, std::string kind, std::string subject, std::string detail) {
    report_.findings.push_back({severity, std::move(kind), std::move(subject), std::move(detail)});
  }

  void add_damage(const std::string& path, const Error& error) {
    const bool is_new_message = damage_messages_.insert(error.what()).second;
    if (path.empty() ? is_new_message : damaged_.insert(path).second) {
      add(Severity::failure, "damaged", path, error.what());
    }
  }

  void read_what_no_tensor_views(Comparison& comparison) const {
    const Origin& origin = checkpoint_.origin;
    if (!origin.selection.empty() || !origin.has_crc) return;
    std::unordered_set<const Source*> viewed(values_.size());
    const std::function<void(const Source&)> add_viewed = [&](const Source& source) {
      viewed.insert(&source);
      if (source.stated_crc()) return;
      for (const SourcePtr& input : source.inputs()) add_viewed(*input);
    };
    for (const Entry& entry : values_) {
      const TensorNode* node = entry.node();
      if (node != nullptr && !node->special && node->tensor.numel() > 0) {
        add_viewed(*node->tensor.storage->bytes);
      }
    }
    for (const SourcePtr& storage : origin.content) {
      if (!viewed.contains(storage.get())) comparison.read_only(storage);
    }
    for (const SourcePtr& record : origin.other_records) comparison.read_only(record);
    if (origin.recipe) comparison.read_only(origin.recipe);
  }

  /// Only the read that completes a CRC learns of a mismatch, but every view of the storage is
  /// suspect.
  void blame_views_of_damaged_storages() {
    for (const Entry& entry : values_) {
      if (entry.node() == nullptr) continue;
      for (const Tensor& part : parts(*entry.node())) {
        if (const auto error = known_damage(*part.storage->bytes)) add_damage(entry.path, *error);
      }
    }
  }

  const Checkpoint& checkpoint_;
  const VerifyOptions& options_;
  VerifyReport& report_;
  std::vector<Entry> values_;
  std::unordered_set<std::string> damaged_;
  std::unordered_set<std::string> damage_messages_;
};

void run_checks(const std::string& argument, const VerifyOptions& options, VerifyReport& report) {
  std::vector<std::string> names{argument};
  if (!options.base.empty()) names.push_back(options.base);
  names.insert(names.end(), options.donors.begin(), options.donors.end());
  std::vector<Checkpoint> inputs = open_all(names, options.run);
  const Checkpoint checkpoint = std::move(inputs.front());
  inputs.erase(inputs.begin());

  Verifier verifier(checkpoint, options, report);
  verifier.check_globals();
  std::optional<GraftProof> proof;
  if (!inputs.empty()) proof.emplace(checkpoint, std::move(inputs), options);
  verifier.check_data(proof);
  if (options.like.empty() || verifier.found_damage()) return;
  for (Finding& finding : check_like(checkpoint, open(options.like), options.run)) {
    report.findings.push_back(std::move(finding));
  }
}

}  // namespace

std::string_view name(Finding::Severity severity) {
  constexpr std::array kNames{"note", "warning", "failure"};
  return kNames.at(static_cast<std::size_t>(severity));
}

bool VerifyReport::passed() const {
  return std::ranges::find(findings, Severity::failure, &Finding::severity) == findings.end();
}

VerifyReport verify(const std::string& argument, const VerifyOptions& options) {
  if (options.base.empty() && !options.donors.empty()) {
    fail(Fault::usage, "proving a graft takes both --base and --donor");
  }
  VerifyReport report;
  try {
    run_checks(argument, options, report);
  } catch (const Error& error) {
    if (error.fault() != Fault::damaged && error.fault() != Fault::refused) throw;
    std::string detail = error.what();
    for (const std::string& line : error.details()) detail += "; " + line;
    report.findings.push_back(
        {Severity::failure, error.fault() == Fault::damaged ? "damaged" : "mapping", "", detail});
  }
  for (Finding& finding : report.findings) {
    if (options.strict && finding.severity == Severity::warning) {
      finding.severity = Severity::failure;
    }
  }
  return report;
}

}  // namespace ckpt
