#include "detection/set_loss.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "detection/compare_boxes.h"

namespace ckpt::train {
namespace {

/// The matched pairs of all layers, one layer after another.
struct Pairs {
  at::Tensor queries;
  at::Tensor labels;
  at::Tensor iou;
};

at::Tensor sum_by_layer(const at::Tensor& values, std::int64_t layers) {
  return values.view({layers, values.numel() / layers}).sum(1);
}

at::Tensor softmax_loss(const at::Tensor& log_probabilities, const Pairs& pairs,
                        const SetLossConfig& config) {
  const at::Tensor rows = log_probabilities.flatten(0, 2);
  const at::Tensor labels = at::full({rows.size(0)}, rows.size(1) - 1, pairs.labels.options())
                                .scatter_(0, pairs.queries, pairs.labels);
  const at::Tensor weights = at::full({rows.size(0)}, -config.no_object_weight, rows.options())
                                 .scatter_(0, pairs.queries, -1);
  return sum_by_layer(rows.gather(1, labels.unsqueeze(1)).squeeze(1) * weights,
                      log_probabilities.size(0));
}

/// The sigmoid of `logits` to the power `gamma`, given their softplus, which is their cross-entropy
/// against 0. This is several times faster than `pow`.
at::Tensor focus(const at::Tensor& logits, const at::Tensor& softplus, double gamma) {
  return (logits - softplus).mul_(gamma).exp_();
}

at::Tensor positive_loss(const at::Tensor& logits, const at::Tensor& iou,
                         const SetLossConfig& config) {
  const at::Tensor against_one = at::softplus(-logits);
  if (config.name == "focal") {
    return config.alpha * focus(-logits, against_one, config.gamma) * against_one;
  }
  const auto cross_entropy = [&](const at::Tensor& truth) {
    return truth * against_one + (1 - truth) * at::softplus(logits);
  };
  if (config.name == "varifocal") return iou * cross_entropy(iou);
  return cross_entropy(iou.pow(config.gamma));
}

/// The three sigmoid losses differ mostly in the few positives, so those are taken apart, and the
/// many negatives need no tensor of targets.
at::Tensor sigmoid_loss(const at::Tensor& logits, const Pairs& pairs, const SetLossConfig& config) {
  const std::int64_t layers = logits.size(0);
  const at::Tensor positives = pairs.labels.add(pairs.queries, logits.size(3));
  const at::Tensor flat = logits.view(-1);
  const at::Tensor positive = positive_loss(flat.index_select(0, positives), pairs.iou, config);
  const bool is_focal = config.name == "focal";
  const at::Tensor against_zero = at::softplus(flat);
  // Only the focal loss lets a gradient through its weights.
  const at::Tensor weights =
      is_focal
          ? focus(flat, against_zero, config.gamma).index_fill(0, positives, 0)
          : focus(flat.detach(), against_zero.detach(), config.gamma).index_fill_(0, positives, 0);
  const at::Tensor negative = against_zero * weights;
  return sum_by_layer(positive, layers)
      .add(sum_by_layer(negative, layers), is_focal ? 1 - config.alpha : config.alpha);
}

/// The sum of the softmax loss's weights.
double query_weight(std::span<const std::int64_t> counts, std::int64_t queries,
                    double no_object_weight) {
  double weight = 0;
  for (const std::int64_t objects : counts) {
    const std::int64_t matched = std::min(objects, queries);
    weight += matched + (queries - matched) * no_object_weight;
  }
  return weight > 0 ? weight : 1;
}

/// [3, layers]: the class, L1 and GIoU terms of sets with one shape, computed together.
at::Tensor terms_of(const std::vector<const QuerySet*>& sets, Targets targets,
                    std::span<const std::int64_t> step_counts, const SetLossConfig& config) {
  const auto stacked = [&](at::Tensor QuerySet::*member) {
    std::vector<at::Tensor> tensors;
    tensors.reserve(sets.size());
    for (const QuerySet* set : sets) tensors.push_back((set->*member).to(at::kFloat));
    return at::stack(tensors).contiguous();
  };
  const at::Tensor boxes = stacked(&QuerySet::boxes);
  const at::Tensor logits = stacked(&QuerySet::logits);
  const at::Tensor scores = config.is_softmax() ? logits.log_softmax(3) : logits;
  if (logits.size(3) == config.width_for(1)) {
    targets.labels = at::zeros_like(targets.labels);
  }

  const Matches matches = match_queries(scores, boxes, targets, config);
  const BoxComparison box = compare_boxes(boxes.flatten(0, 2).index_select(0, matches.queries).t(),
                                          targets.boxes.index_select(0, matches.objects).t());
  const Pairs pairs{matches.queries, targets.labels.index_select(0, matches.objects),
                    box.iou.detach()};

  const double share = static_cast<double>(logits.size(1)) / step_counts.size();
  const std::int64_t objects = std::reduce(step_counts.begin(), step_counts.end());
  const double per_object = 1 / (std::max<std::int64_t>(objects, 1) * share);
  const double per_query =
      1 / (query_weight(step_counts, logits.size(2), config.no_object_weight) * share);
  const SetWeights& weights = config.weights;
  const std::int64_t layers = logits.size(0);
  return at::stack({config.is_softmax()
                        ? softmax_loss(scores, pairs, config) * (weights.classes * per_query)
                        : sigmoid_loss(scores, pairs, config) * (weights.classes * per_object),
                    sum_by_layer(box.l1, layers) * (weights.l1 * per_object),
                    sum_by_layer(1 - box.giou, layers) * (weights.giou * per_object)});
}

std::vector<std::vector<const QuerySet*>> grouped_by_shape(std::span<const QuerySet> sets) {
  std::vector<std::vector<const QuerySet*>> groups;
  for (const QuerySet& set : sets) {
    auto group = std::ranges::find_if(groups, [&](const std::vector<const QuerySet*>& members) {
      return members.front()->logits.sizes() == set.logits.sizes();
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&set);
  }
  return groups;
}

/// What the losses' authors log them as.
std::string class_term_name(const SetLossConfig& config) {
  if (config.is_softmax()) return "loss_ce";
  if (config.name == "varifocal") return "loss_vfl";
  return config.name == "focal" ? "loss_focal" : "loss_mal";
}

}  // namespace

Named<at::Tensor> set_loss(std::span<const QuerySet> sets, const Targets& targets,
                           std::span<const std::int64_t> step_counts, const SetLossConfig& config) {
  const at::Device device = sets.front().logits.device();
  const Targets on_device{targets.boxes.to(device, at::kFloat, true),
                          targets.labels.to(device, at::kLong, true), targets.counts};
  const std::array<std::string, 3> names{class_term_name(config), "loss_bbox", "loss_giou"};
  Named<at::Tensor> losses{{"loss", {}}};
  for (const std::vector<const QuerySet*>& group : grouped_by_shape(sets)) {
    const at::Tensor terms = terms_of(group, on_device, step_counts, config);
    at::Tensor& total = losses.front().second;
    total = total.defined() ? total + terms.sum() : terms.sum();
    const at::Tensor values = terms.detach();
    for (std::size_t layer = 0; layer < group.size(); ++layer) {
      for (std::size_t term = 0; term < names.size(); ++term) {
        losses.emplace_back(names[term] + group[layer]->suffix, values[term][layer]);
      }
    }
  }
  return losses;
}

}  // namespace ckpt::train
