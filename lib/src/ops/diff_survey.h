#pragma once

#include <vector>

#include "ckpt/diff.h"
#include "ops/comparison.h"

namespace ckpt {

/// A diff, with the values that it compared.
struct DiffSurvey {
  std::vector<Entry> before;
  std::vector<Entry> after;
  /// Points into those two. What was renamed is among its pairs.
  Pairing pairing;
  DiffReport report;
};

using OnEqual = decltype(Comparison::on_equal);

DiffSurvey survey(const Checkpoint& before, const Checkpoint& after, const DiffOptions& options,
                  const OnEqual& on_equal);

}  // namespace ckpt
