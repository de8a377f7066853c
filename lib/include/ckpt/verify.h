#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/blend.h"
#include "ckpt/graft.h"

namespace ckpt {

struct VerifyOptions {
  /// Warnings are failures.
  bool strict = false;
  /// NaN and Inf are failures.
  bool finite = false;
  /// Globs for pickle globals that are trusted.
  std::vector<std::string> allowed_globals;
  /// With these, the checkpoint is proved to be their graft or blend. They are arguments for
  /// `open`.
  std::string base;
  std::vector<std::string> donors;
  /// Each option that is set overrides the recipe's.
  GraftOptions graft;
  /// A checkpoint whose model must accept the weight set.
  std::string like;
  RunOptions run;
  /// In place of the recipe's method and its settings.
  std::optional<BlendOptions> blend;
};

struct Finding {
  enum class Severity { note, warning, failure };

  Severity severity = Severity::failure;
  /// `damaged`, `nan`, `global`, `missing`, ...: ckpt-verify(1) lists them.
  std::string kind;
  /// A path, a key or a global; empty for the whole file.
  std::string subject;
  std::string detail;
};
std::string_view name(Finding::Severity severity);

/// Of the places that a donor tensor or a blend should fill, but for `changed_elsewhere`.
struct GraftCounts {
  std::size_t matched = 0;
  std::size_t missing = 0;
  std::size_t shape_mismatched = 0;
  std::size_t value_mismatched = 0;
  std::size_t changed_elsewhere = 0;
};

struct VerifyReport {
  std::vector<Finding> findings;
  std::size_t tensors = 0;
  /// Whether the payload was checked against CRCs.
  bool has_crc = false;
  std::optional<GraftCounts> graft;
  /// The method, if what `graft` counts is a blend.
  std::optional<BlendMethod> blend;

  bool passed() const;
};

/// Reads all of the checkpoint that `argument` names. Damage is a finding, not an exception.
VerifyReport verify(const std::string& argument, const VerifyOptions& options = {});

}  // namespace ckpt
