#pragma once

#include <memory>

#include "config/config.h"
#include "data/dataset.h"
#include "detection/image_set.h"
#include "detection/ports.h"
#include "detection/set_matching.h"

namespace ckpt::train {

/// Batches of framed and padded images, with their boxes. It checks at once that the program takes
/// such batches. `config` must have its image size and batch sizes resolved.
std::unique_ptr<Dataset> detection_dataset(std::shared_ptr<const ImageSet> set,
                                           const DetectorInputs& inputs, const Config& config,
                                           bool is_training);

/// The objects that a batch shows, on the CPU.
Targets targets_of(const Batch& batch);

/// [images, 2] on the CPU: what a box's width and height of 1 are in the original image's pixels.
const at::Tensor& box_units_of(const Batch& batch);

}  // namespace ckpt::train
