#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/convert.h"
#include "ckpt/error.h"
#include "ckpt/graft.h"

namespace ckpt {

enum class BlendMethod { average, slerp, task, ties, dare, dare_ties, lora };
std::string_view name(BlendMethod method);
std::vector<std::string> blend_method_names();
/// Throws for an unknown name.
BlendMethod blend_method_named(std::string_view name);

/// docs/blend.md has each method's formula and defaults.
struct BlendOptions {
  BlendMethod method = BlendMethod::average;
  /// One for each input of `average` and `slerp`; otherwise one for each input after the first.
  std::vector<double> weights;
  /// Multiplies all that is added to the first input.
  std::optional<double> scale;
  /// The share of each fine-tune's changes that `ties` and `dare` keep.
  std::optional<double> density;
  std::optional<std::uint64_t> seed;
  /// Whether a module that an adapter saved whole may be new to the base, or have another shape.
  bool new_modules = false;

  bool operator==(const BlendOptions&) const = default;
};

/// `options` with the method's defaults filled in. Throws if they do not suit the method, or that
/// many inputs.
BlendOptions with_defaults(BlendOptions options, std::size_t inputs);

struct BlendReport {
  /// Each `placement.donor` counts the inputs after the first.
  std::vector<GraftPlan::Mapping> mappings;
  /// The paths that get new values.
  std::vector<std::string> blended;
  /// Their kinds are `gap`, `tied`, `replaced`, `added`, `kept` and `dropped`.
  std::vector<Remark> remarks;
  std::vector<std::string> warnings;
  /// With one, the checkpoint's values are as they were.
  std::optional<Error> refusal;
};

/// Makes `first` the blend of itself and `others`, and drops its optimizer state. The new tensors
/// are lazy, but `slerp` and `ties` read their inputs here to measure them, unless `only_plans`.
/// `keys` chooses and maps keys.
BlendReport blend(Checkpoint& first, const std::vector<Checkpoint>& others,
                  const BlendOptions& options, const GraftOptions& keys = {},
                  const RunOptions& run = {}, bool only_plans = false);

}  // namespace ckpt
