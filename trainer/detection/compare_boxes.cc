#include "detection/compare_boxes.h"

#include <ATen/TensorOperators.h>

namespace ckpt::train {
namespace {

// Not `prod`, whose backward pass waits for the GPU to look for zeros.
at::Tensor area_of(const at::Tensor& size) {
  const std::vector<at::Tensor> sides = size.unbind();
  return sides[0] * sides[1];
}

struct Corners {
  explicit Corners(const at::Tensor& boxes) {
    const std::vector<at::Tensor> centre_and_size = boxes.split(2);
    const at::Tensor size = centre_and_size[1].clamp_min(0);
    low = centre_and_size[0].sub(size, 0.5);
    high = centre_and_size[0].add(size, 0.5);
    area = area_of(size);
  }

  at::Tensor low;
  at::Tensor high;
  at::Tensor area;
};

}  // namespace

BoxComparison compare_boxes(const at::Tensor& predicted, const at::Tensor& targets) {
  const Corners a(predicted);
  const Corners b(targets);
  const at::Tensor shared = area_of((a.high.minimum(b.high) - a.low.maximum(b.low)).clamp_min(0));
  const at::Tensor either = a.area + b.area - shared;
  const at::Tensor hull = area_of(a.high.maximum(b.high) - a.low.minimum(b.low));
  const at::Tensor iou = shared / either;
  return {(predicted - targets).abs().sum(0), iou, iou - (hull - either) / hull};
}

}  // namespace ckpt::train
