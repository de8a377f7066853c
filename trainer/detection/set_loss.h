#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>

#include "detection/set_matching.h"
#include "detection/settings.h"
#include "metrics.h"

namespace ckpt::train {

/// What one head predicts: the last decoder layer, an earlier one, or the encoder.
struct QuerySet {
  /// Ends the names of its terms: nothing, `_aux_0`, `_enc_0`.
  std::string suffix;
  /// [images, queries, classes]. A head with one class only tells objects from background.
  at::Tensor logits;
  /// [images, queries, 4]
  at::Tensor boxes;
};

/// Matches each set's queries to the targets, and scores classes and boxes, always in float32.
/// Returns `loss`, and then the weighted terms that add up to it, which have no gradients.
///
/// `step_counts` has the number of objects in each image of the whole optimizer step, on all ranks.
/// A batch is divided by its images' share of those, so the mean over the step's images is the same
/// however the step is split.
Named<at::Tensor> set_loss(std::span<const QuerySet> sets, const Targets& targets,
                           std::span<const std::int64_t> step_counts, const SetLossConfig& config);

}  // namespace ckpt::train
