#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

/// The settings that only `task: detection` has. docs/detection.md explains each.
namespace ckpt::train {

/// Of the three parts of a loss, or of a matching cost.
struct SetWeights {
  double classes = 1;
  double l1 = 5;
  double giou = 2;
};

struct SetLossConfig {
  /// softmax, focal, varifocal or matchability.
  std::string name = "softmax";
  SetWeights weights;
  double no_object_weight = 0.1;
  double alpha = 0.25;
  double gamma = 2;
  SetWeights cost_weights;
  double cost_alpha = 0.25;
  double cost_gamma = 2;

  /// Whether the last logit stands for no object. If not, each class has its own sigmoid.
  bool is_softmax() const { return name == "softmax"; }
  std::int64_t width_for(std::int64_t classes) const { return classes + (is_softmax() ? 1 : 0); }
};

/// Beside `ImageConfig`.
struct FramingConfig {
  /// Sizes to train at, in place of the image size.
  std::vector<std::int64_t> scales;
  /// 0 stretches images. Otherwise a size is the shorter side, and this limits the longer.
  std::int64_t max_size = 0;
  std::int64_t pad_multiple = 1;
  double crop_probability = 0.5;
};

struct PredictionConfig {
  std::int64_t per_image = 300;
  std::int64_t draw = 0;
  double draw_threshold = 0.5;
};

struct DetectionConfig {
  std::filesystem::path train_images;
  std::filesystem::path val_images;
  /// contiguous, id, or empty to go by the head's width.
  std::string labels;
  FramingConfig framing;
  SetLossConfig loss;
  PredictionConfig predictions;
};

}  // namespace ckpt::train
