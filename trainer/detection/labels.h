#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "detection/coco.h"
#include "detection/settings.h"

/// A label is the place of a category's logit in the model's head.
namespace ckpt::train {

/// `contiguous` or `id`: what the config says, or else what the head's width does. Throws if the
/// head does not fit. Its width is unknown if no program returns logits.
std::string labelling_for(const Coco& train, std::optional<std::int64_t> head_width,
                          const DetectionConfig& config);

/// The label of each training category.
std::vector<std::int64_t> training_labels(const Coco& train, const std::string& labelling);

constexpr std::int64_t kNoLabel = -1;

/// The label of each validation category. Only one without objects may have `kNoLabel`.
std::vector<std::int64_t> validation_labels(const Coco& val, const Coco& train,
                                            const std::vector<std::int64_t>& labels);

}  // namespace ckpt::train
