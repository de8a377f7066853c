#include "detection/coco_figures.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "detection/buckets.h"
#include "detection/coco_matching.h"
#include "io/parallel.h"

namespace ckpt::train {
namespace {

/// How many detections of a category count in each image, for AR1, AR10 and all other figures.
constexpr std::array<std::size_t, 3> kMostDetections{1, 10, 100};
constexpr std::size_t kRecallSteps = 100;

/// A detection of one category, once matched.
struct Judged {
  Verdict verdict;
  /// Its place among those of its image.
  std::uint8_t rank = 0;
};

struct Scored {
  float score;
  std::uint32_t index;

  bool operator<(const Scored& other) const {
    return score != other.score ? score > other.score : index < other.index;
  }
};

/// One category's result for one range of areas.
struct Curves {
  std::array<double, kIouThresholds> average_precision{};
  /// The mean over thresholds, for each of `kMostDetections`.
  std::array<double, kMostDetections.size()> recall{};
};
/// Empty for a range in which the category has no objects.
using CategoryResult = std::array<std::optional<Curves>, kAreaRanges.size()>;

/// Matches one category's detections, and returns them from the best score down.
std::vector<Judged> judge(std::span<const Annotation> objects,
                          std::span<const Detection> detections) {
  std::vector<Judged> judged;
  std::vector<Scored> order;
  judged.reserve(detections.size());
  order.reserve(detections.size());
  std::vector<Scored> order_in_image;
  GreedyMatcher matcher;
  while (!detections.empty()) {
    const std::uint32_t image = detections.front().image;
    const std::span<const Detection> in_image = take_image(detections, image);
    order_in_image.clear();
    for (std::uint32_t at = 0; at < in_image.size(); ++at) {
      order_in_image.push_back({in_image[at].score, at});
    }
    std::sort(order_in_image.begin(), order_in_image.end());
    matcher.start(take_image(objects, image));
    for (std::size_t rank = 0; rank < std::min(in_image.size(), kMostDetections.back()); ++rank) {
      const Detection& detection = in_image[order_in_image[rank].index];
      order.push_back({detection.score, static_cast<std::uint32_t>(judged.size())});
      judged.push_back({matcher.judge(detection.box()), static_cast<std::uint8_t>(rank)});
    }
  }
  std::sort(order.begin(), order.end());
  std::vector<Judged> ranked;
  ranked.reserve(order.size());
  for (const Scored& scored : order) ranked.push_back(judged[scored.index]);
  return ranked;
}

/// The mean over recalls 0, 0.01, ... 1 of the best precision at that recall or more, given the
/// precision after each hit.
double interpolated_mean(std::vector<double>& precisions, std::size_t objects) {
  for (std::size_t hit = precisions.size(); hit-- > 1;) {
    precisions[hit - 1] = std::max(precisions[hit - 1], precisions[hit]);
  }
  double sum = 0;
  std::size_t step = 0;
  for (std::size_t hit = 0; hit < precisions.size(); ++hit) {
    const double recall = static_cast<double>(hit + 1) / objects;
    // A product and not a quotient, to round as numpy.linspace does.
    for (; step <= kRecallSteps && step * (1.0 / kRecallSteps) <= recall; ++step) {
      sum += precisions[hit];
    }
  }
  return sum / (kRecallSteps + 1);
}

Curves curves_of(const std::vector<Judged>& ranked, std::size_t range, std::size_t objects) {
  Curves curves;
  std::array<std::vector<double>, kIouThresholds> precisions;
  // Most detections miss at every threshold, and are counted once for all.
  std::size_t misses_everywhere = 0;
  std::array<std::size_t, kIouThresholds> other_misses{};
  for (const Judged& judged : ranked) {
    const Thresholds hit = judged.verdict.hit[range];
    const Thresholds miss = judged.verdict.miss[range];
    if (hit == 0 && miss % kEveryThreshold == 0) {
      misses_everywhere += miss / kEveryThreshold;
      continue;
    }
    for (std::size_t threshold = 0; threshold < kIouThresholds; ++threshold) {
      other_misses[threshold] += (miss >> threshold) & 1;
      if (((hit >> threshold) & 1) == 0) continue;
      const double hits = precisions[threshold].size() + 1;
      precisions[threshold].push_back(hits / (hits + misses_everywhere + other_misses[threshold]));
    }
    for (std::size_t limit = 0; limit < kMostDetections.size(); ++limit) {
      if (judged.rank < kMostDetections[limit]) curves.recall[limit] += std::popcount(hit);
    }
  }
  for (double& recall : curves.recall) recall /= static_cast<double>(objects * kIouThresholds);
  for (std::size_t threshold = 0; threshold < kIouThresholds; ++threshold) {
    curves.average_precision[threshold] = interpolated_mean(precisions[threshold], objects);
  }
  return curves;
}

CategoryResult evaluate_category(std::span<const Annotation> objects,
                                 std::span<const Detection> detections) {
  CategoryResult result;
  if (objects.empty()) return result;
  const std::vector<Judged> ranked = judge(objects, detections);
  for (std::size_t range = 0; range < kAreaRanges.size(); ++range) {
    const std::size_t required = std::ranges::count_if(objects, [&](const Annotation& object) {
      return kAreaRanges[range].requires_finding(object);
    });
    if (required > 0) result[range] = curves_of(ranked, range, required);
  }
  return result;
}

CocoFigures summarise(const std::vector<CategoryResult>& results) {
  enum Range { kAll, kSmall, kMedium, kLarge };
  const auto mean = [&](Range range, const auto& figure_of) {
    double sum = 0;
    std::size_t count = 0;
    for (const CategoryResult& result : results) {
      if (!result[range]) continue;
      sum += figure_of(*result[range]);
      ++count;
    }
    return count == 0 ? -1 : sum / count;
  };
  const auto ap = [](const Curves& curves) {
    const auto& precisions = curves.average_precision;
    return std::accumulate(precisions.begin(), precisions.end(), 0.0) / precisions.size();
  };
  const auto ap50 = [](const Curves& curves) { return curves.average_precision[0]; };
  const auto ap75 = [](const Curves& curves) { return curves.average_precision[5]; };
  const auto ar1 = [](const Curves& curves) { return curves.recall[0]; };
  const auto ar10 = [](const Curves& curves) { return curves.recall[1]; };
  const auto ar100 = [](const Curves& curves) { return curves.recall[2]; };
  return {mean(kAll, ap),    mean(kAll, ap50),    mean(kAll, ap75),     mean(kSmall, ap),
          mean(kMedium, ap), mean(kLarge, ap),    mean(kAll, ar1),      mean(kAll, ar10),
          mean(kAll, ar100), mean(kSmall, ar100), mean(kMedium, ar100), mean(kLarge, ar100)};
}

}  // namespace

CocoFigures coco_figures(const Coco& coco, std::span<const Detection> detections,
                         unsigned threads) {
  const std::size_t categories = coco.categories.size();
  const Buckets<Annotation> objects(coco.annotations, categories, &Annotation::category);
  const Buckets<Detection> found(detections, categories, &Detection::category);
  std::vector<CategoryResult> results(categories);
  parallel_for(categories, threads, [&](std::size_t category, unsigned) {
    results[category] = evaluate_category(objects[category], found[category]);
  });
  return summarise(results);
}

}  // namespace ckpt::train
