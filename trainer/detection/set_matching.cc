#include "detection/set_matching.h"

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/List.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "detection/assignment.h"
#include "detection/compare_boxes.h"

namespace ckpt::train {
namespace {

/// What calling the query this class would cost, less what calling it background would.
at::Tensor focal_cost(const at::Tensor& logits, const SetLossConfig& config) {
  constexpr double kEpsilon = 1e-8;
  const at::Tensor yes = logits.sigmoid();
  const at::Tensor no = 1 - yes;
  return (1 - config.cost_alpha) * yes.pow(config.cost_gamma) * (no + kEpsilon).log() -
         config.cost_alpha * no.pow(config.cost_gamma) * (yes + kEpsilon).log();
}

/// [objects, layers, queries]. An object meets only the queries of its own image.
at::Tensor matching_costs(const at::Tensor& scores, const at::Tensor& boxes, const Targets& targets,
                          const SetLossConfig& config) {
  std::vector<std::int64_t> image_of_object;
  for (std::size_t image = 0; image < targets.counts.size(); ++image) {
    image_of_object.insert(image_of_object.end(), targets.counts[image], image);
  }
  const at::Tensor images = at::tensor(image_of_object).to(boxes.device(), at::kLong, true);
  const at::Tensor score = scores.permute({1, 3, 0, 2})
                               .index(c10::List<std::optional<at::Tensor>>{images, targets.labels});
  const at::Tensor class_cost = config.is_softmax() ? -score.exp() : focal_cost(score, config);
  const BoxComparison box =
      compare_boxes(boxes.permute({3, 1, 0, 2}).contiguous().index_select(1, images),
                    targets.boxes.t().contiguous().view({4, -1, 1, 1}));
  // A query that is not finite is matched last, and then shows in the loss.
  constexpr double kWorst = 1e9;
  const SetWeights& weights = config.cost_weights;
  return (box.l1 * weights.l1)
      .add_(class_cost, weights.classes)
      .sub_(box.giou, weights.giou)
      .nan_to_num_(kWorst, kWorst, kWorst)
      .contiguous();
}

}  // namespace

Matches match_queries(const at::Tensor& scores, const at::Tensor& boxes, const Targets& targets,
                      const SetLossConfig& config) {
  const at::NoGradGuard no_grad;
  const std::int64_t layers = scores.size(0);
  const std::int64_t images = scores.size(1);
  const std::int64_t queries = scores.size(2);
  std::vector<std::int64_t> first_object{0};
  std::vector<std::int64_t> first_pair{0};
  for (const std::int64_t count : targets.counts) {
    first_object.push_back(first_object.back() + count);
    first_pair.push_back(first_pair.back() + std::min(count, queries));
  }
  const std::int64_t pairs = first_pair.back();
  const at::Tensor indices = at::empty({2, layers * pairs}, at::kLong);
  if (pairs > 0) {
    const at::Tensor costs = matching_costs(scores, boxes, targets, config).cpu();
    const auto* cost = costs.const_data_ptr<float>();
    auto* query_indices = indices.mutable_data_ptr<std::int64_t>();
    auto* object_indices = query_indices + layers * pairs;
    at::parallel_for(0, layers * images, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t problem = begin; problem < end; ++problem) {
        const std::int64_t layer = problem / images;
        const std::int64_t image = problem % images;
        const CostMatrix matrix{.data = cost + (first_object[image] * layers + layer) * queries,
                                .rows = static_cast<int>(queries),
                                .columns = static_cast<int>(targets.counts[image]),
                                .row_stride = 1,
                                .column_stride = layers * queries};
        std::int64_t at = layer * pairs + first_pair[image];
        for (const Pair& pair : cheapest_assignment(matrix)) {
          query_indices[at] = problem * queries + pair.row;
          object_indices[at++] = first_object[image] + pair.column;
        }
      }
    });
  }
  const at::Tensor on_device = indices.to(boxes.device(), at::kLong, true);
  return {on_device[0], on_device[1]};
}

}  // namespace ckpt::train
