#pragma once

#include <array>
#include <span>
#include <string_view>

#include "detection/coco.h"
#include "detection/predictions.h"

namespace ckpt::train {

/// In the order of pycocotools' `stats`.
constexpr std::array<std::string_view, 12> kCocoFigureNames{
    "AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"};

/// From 0 to 1, or -1 where the annotations have no object of that size.
using CocoFigures = std::array<double, kCocoFigureNames.size()>;

/// COCO's box evaluation. `detections` must be in order of image; of two with equal scores, the
/// earlier ranks higher.
CocoFigures coco_figures(const Coco& coco, std::span<const Detection> detections, unsigned threads);

}  // namespace ckpt::train
