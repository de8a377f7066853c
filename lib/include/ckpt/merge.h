#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/blend.h"
#include "ckpt/error.h"
#include "ckpt/graft.h"

namespace ckpt {

struct MergeOptions {
  GraftOptions graft;
  bool replace = false;
  /// Leave the output alone if it is whole and current, and rebuild it if it is whole and stale.
  bool update = false;
  bool dry_run = false;
  RunOptions run;
  /// With it, the inputs are blended, and `graft` only chooses and maps keys.
  std::optional<BlendOptions> blend;
};

struct MergeReport {
  enum class Outcome { written, current, planned, refused };

  Outcome outcome = Outcome::planned;
  /// Its slots and values are no longer valid.
  GraftPlan plan;
  std::optional<Error> refusal;
  /// What the output's format could not hold.
  std::vector<std::string> left_out;
  /// For a blend, in place of `plan`.
  BlendReport blend;
};
std::string_view name(MergeReport::Outcome outcome);

/// Grafts `donors` into `base`, or blends them with it, and saves the result, with its recipe, as
/// `output`. The inputs are arguments for `open`.
MergeReport merge(const std::string& base, const std::vector<std::string>& donors,
                  const std::filesystem::path& output, const MergeOptions& options = {});

}  // namespace ckpt
