#pragma once

#include <memory>

#include "detection/image_set.h"
#include "detection/ports.h"
#include "tasks/task.h"

namespace ckpt::train {

/// Collects a rank's detections, and ends in COCO's figures, predictions.json and the drawings.
/// The arguments must outlive it.
std::unique_ptr<Evaluation> coco_evaluation(const ImageSet& set, const Head& head,
                                            const DetectionConfig& config);

}  // namespace ckpt::train
