#pragma once

#include "config/fields.h"

/// The keys of detection's settings, with their rules.
namespace ckpt::train {

template <typename Fields>
void describe(Fields& field, SetLossConfig& loss) {
  field("loss.name", loss.name, {.choices = {"softmax", "focal", "varifocal", "matchability"}});
  // The defaults are those of each loss's authors.
  if (loss.name == "focal") field.preset(loss.weights.classes, 2.0);
  if (loss.name == "varifocal") field.preset(loss.alpha, 0.75);
  if (loss.name == "matchability") {
    field.preset(loss.alpha, 1.0);
    field.preset(loss.gamma, 1.5);
  }
  if (loss.is_softmax()) {
    field("loss.no_object_weight", loss.no_object_weight);
  } else {
    field.preset(loss.cost_weights.classes, 2.0);
    field("loss.alpha", loss.alpha, {.most = 1});
    field("loss.gamma", loss.gamma);
    field("loss.cost_alpha", loss.cost_alpha, {.most = 1});
    field("loss.cost_gamma", loss.cost_gamma);
  }
  field("loss.class_weight", loss.weights.classes);
  field("loss.l1_weight", loss.weights.l1);
  field("loss.giou_weight", loss.weights.giou);
  field("loss.class_cost", loss.cost_weights.classes);
  field("loss.l1_cost", loss.cost_weights.l1);
  field("loss.giou_cost", loss.cost_weights.giou);
}

/// `data.train` and `data.val` get the annotation files.
template <typename Fields>
void describe(Fields& field, DetectionConfig& detection, DataConfig& data) {
  field("data.train.images", detection.train_images, {.is_required = true});
  field("data.train.annotations", data.train, {.is_required = true});
  field("data.val.images", detection.val_images);
  field("data.val.annotations", data.val, {.is_required = !detection.val_images.empty()});
  field("data.labels", detection.labels, {.choices = {"contiguous", "id"}});

  constexpr double kMostSide = 16384;
  field("data.scales", detection.framing.scales, {.least = 1, .most = kMostSide});
  field("data.max_size", detection.framing.max_size, {.most = kMostSide});
  field("data.pad_multiple", detection.framing.pad_multiple, {.least = 1, .most = 1024});
  field("data.crop_probability", detection.framing.crop_probability, {.most = 1});
  describe(field, detection.loss);

  PredictionConfig& predictions = detection.predictions;
  field("predictions.per_image", predictions.per_image, {.least = 1});
  field("predictions.draw", predictions.draw, {.shapes_result = false});
  field("predictions.draw_threshold", predictions.draw_threshold,
        {.most = 1, .shapes_result = false});
}

}  // namespace ckpt::train
