#include "detection/coco_matching.h"

#include <algorithm>
#include <tuple>

namespace ckpt::train {
namespace {

// Rounded as numpy.linspace rounds them, since an IoU of exactly 0.9 is common.
constexpr auto kLeastIous = [] {
  std::array<double, kIouThresholds> ious{};
  for (std::size_t at = 0; at < ious.size(); ++at) ious[at] = at * ((0.95 - 0.5) / 9) + 0.5;
  ious.back() = 0.95;
  return ious;
}();

/// Against a crowd, it is the share of the detection that lies inside.
double iou_of(const Box& detection, const Annotation& object) {
  const Box& box = object.box;
  const double width =
      std::min(detection.x + detection.width, box.x + box.width) - std::max(detection.x, box.x);
  const double height =
      std::min(detection.y + detection.height, box.y + box.height) - std::max(detection.y, box.y);
  if (std::min(width, height) <= 0) return 0;
  const double shared = width * height;
  return shared / (object.crowd ? detection.area() : detection.area() + box.area() - shared);
}

}  // namespace

void GreedyMatcher::start(std::span<const Annotation> objects) {
  objects_ = objects;
  taken_.assign(objects.size(), {});
}

Verdict GreedyMatcher::judge(const Box& detection) {
  overlaps_.clear();
  for (std::size_t object = 0; object < objects_.size(); ++object) {
    const double iou = iou_of(detection, objects_[object]);
    if (!(iou >= kLeastIous.front())) continue;
    const auto reached = std::ranges::upper_bound(kLeastIous, iou) - kLeastIous.begin();
    overlaps_.push_back({iou, object, static_cast<Thresholds>((1U << reached) - 1)});
  }
  // Of equal overlaps, pycocotools takes the later object.
  std::ranges::sort(overlaps_, [](const Overlap& a, const Overlap& b) {
    return std::tie(a.iou, a.object) > std::tie(b.iou, b.object);
  });

  Verdict verdict;
  for (std::size_t range = 0; range < kAreaRanges.size(); ++range) {
    Thresholds open = kEveryThreshold;
    if (!overlaps_.empty()) {
      verdict.hit[range] = claim(range, true, open);
      open &= ~verdict.hit[range];
      open &= ~claim(range, false, open);
    }
    verdict.miss[range] = kAreaRanges[range].holds(detection.area()) ? open : 0;
  }
  return verdict;
}

Thresholds GreedyMatcher::claim(std::size_t range, bool required, Thresholds open) {
  Thresholds claimed = 0;
  for (const Overlap& overlap : overlaps_) {
    const Annotation& object = objects_[overlap.object];
    if (kAreaRanges[range].requires_finding(object) != required) continue;
    Thresholds& taken = taken_[overlap.object][range];
    const Thresholds won = open & ~claimed & overlap.reached & ~taken;
    if (!object.crowd) taken |= won;
    claimed |= won;
  }
  return claimed;
}

}  // namespace ckpt::train
