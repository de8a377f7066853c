#pragma once

#include <span>
#include <string>

#include "detection/predictions.h"
#include "images/image_file.h"

namespace ckpt::train {

/// A PNG of `image` with a captioned box for each detection that scores enough.
std::string drawing(ImageFile& image, const Coco& coco, std::span<const Detection> detections,
                    double least_score);

}  // namespace ckpt::train
