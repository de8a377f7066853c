#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "detection/coco.h"

namespace ckpt::train {

/// IoU 0.5, 0.55, ... 0.95.
constexpr std::size_t kIouThresholds = 10;
/// A bit for each threshold.
using Thresholds = std::uint16_t;
constexpr Thresholds kEveryThreshold = (1U << kIouThresholds) - 1;

struct AreaRange {
  double least;
  double most;

  bool holds(double area) const { return area >= least && area <= most; }
  /// Whether missing this object costs recall.
  bool requires_finding(const Annotation& object) const {
    return !object.crowd && holds(object.area);
  }
};

/// All, small, medium and large.
constexpr std::array<AreaRange, 4> kAreaRanges{
    {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};

/// The thresholds at which a detection is a true and a false positive, for each range of areas.
/// Where it is neither, it is ignored.
struct Verdict {
  std::array<Thresholds, kAreaRanges.size()> hit{};
  std::array<Thresholds, kAreaRanges.size()> miss{};
};

/// COCO's greedy matching of detections to the objects of one category in one image.
class GreedyMatcher {
 public:
  /// `objects` must stay valid until the next start.
  void start(std::span<const Annotation> objects);
  /// Takes the detections from the best score down.
  Verdict judge(const Box& detection);

 private:
  struct Overlap {
    double iou;
    std::size_t object;
    Thresholds reached;
  };

  /// Gives the detection the best free object at each of the `open` thresholds, from those that are
  /// `required` or those that are not. Returns the thresholds at which there was one.
  Thresholds claim(std::size_t range, bool required, Thresholds open);

  std::span<const Annotation> objects_;
  std::vector<std::array<Thresholds, kAreaRanges.size()>> taken_;
  std::vector<Overlap> overlaps_;
};

}  // namespace ckpt::train
