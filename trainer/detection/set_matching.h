#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "detection/settings.h"

namespace ckpt::train {

/// The objects of a batch, image after image, on any device.
struct Targets {
  /// [objects, 4]: centre and size, from 0 to 1.
  at::Tensor boxes;
  /// [objects]
  at::Tensor labels;
  /// How many each image has.
  std::vector<std::int64_t> counts;
};

/// Pairs of a query and an object. Every layer has the same number of them.
struct Matches {
  /// [layers * pairs]: indices into all the layers' and images' queries, laid end to end.
  at::Tensor queries;
  /// [layers * pairs]: indices into `Targets`.
  at::Tensor objects;
};

/// Hungarian matching of each layer and image, with one wait for the device.
/// `scores` is [layers, images, queries, classes]: log-probabilities for the softmax loss, and
/// logits for the others. `boxes` is [layers, images, queries, 4]. `targets` is on their device.
Matches match_queries(const at::Tensor& scores, const at::Tensor& boxes, const Targets& targets,
                      const SetLossConfig& config);

}  // namespace ckpt::train
