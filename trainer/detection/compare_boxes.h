#pragma once

#include <ATen/core/Tensor.h>

namespace ckpt::train {

struct BoxComparison {
  at::Tensor l1;
  at::Tensor iou;
  at::Tensor giou;
};

/// Compares boxes that have centre x, centre y, width and height along their first dimension; the
/// other dimensions broadcast. `targets` must have an area. A negative size overlaps as zero does.
BoxComparison compare_boxes(const at::Tensor& predicted, const at::Tensor& targets);

}  // namespace ckpt::train
