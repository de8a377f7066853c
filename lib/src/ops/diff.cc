#include "ckpt/diff.h"

#include <array>

#include "ckpt/weights.h"
#include "ops/comparison.h"
#include "ops/diff_survey.h"
#include "ops/renames.h"

namespace ckpt {
namespace {

std::vector<Entry> compared_values(const Checkpoint& checkpoint, const DiffOptions& options) {
  if (!options.normalize) return list_values(checkpoint.root());
  return normalized(one_weight_set(checkpoint, options.run).tensors, checkpoint.name());
}

}  // namespace

std::string_view name(Change::Kind kind) {
  constexpr std::array kNames{"added", "removed", "renamed", "shape", "dtype", "value"};
  return kNames.at(static_cast<std::size_t>(kind));
}

DiffSurvey survey(const Checkpoint& before, const Checkpoint& after, const DiffOptions& options,
                  const OnEqual& on_equal) {
  DiffSurvey found{compared_values(before, options), compared_values(after, options)};
  Pairing& pairing = found.pairing = pair_by_path(found.before, found.after);
  Comparison comparison({.magnitudes = !options.any_change, .tolerance = options.tolerance});
  comparison.on_equal = on_equal;
  if (!options.any_change) {
    for (Change& rename : pair_renamed(pairing, options.run)) comparison.note(std::move(rename));
  }
  for (const Entry* entry : pairing.removed) {
    comparison.note({Change::Kind::removed, entry->path, describe(*entry->slot)});
  }
  for (const Entry* entry : pairing.added) {
    comparison.note({Change::Kind::added, entry->path, "", describe(*entry->slot)});
  }

  DiffReport& report = found.report;
  for (const auto& [a, b] : pairing.pairs) {
    comparison.compare(b->path, *a->slot, *b->slot);
    report.tensors_compared += a->node() != nullptr && b->node() != nullptr ? 1 : 0;
  }
  if (!options.normalize) comparison.compare_modules(before.root(), after.root());
  const bool is_settled = options.any_change && comparison.has_certain_change();
  report.changes = comparison.finish(is_settled ? std::nullopt : std::optional(options.run));
  return found;
}

DiffReport diff(const Checkpoint& before, const Checkpoint& after, const DiffOptions& options) {
  return survey(before, after, options, {}).report;
}

}  // namespace ckpt
