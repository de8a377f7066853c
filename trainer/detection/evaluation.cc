#include "detection/evaluation.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "detection/coco_figures.h"
#include "detection/dataset.h"
#include "detection/drawing.h"
#include "detection/labels.h"

namespace ckpt::train {
namespace {

enum Column { kScore, kLabel, kCentreX, kCentreY, kWidth, kHeight, kColumns };

/// [images, at most `limit`, kColumns], from the best score down. Under softmax a query offers its
/// best class; under sigmoids all its classes compete.
at::Tensor best_predictions(const at::Tensor& logits, const at::Tensor& boxes, bool is_softmax,
                            std::int64_t limit) {
  const std::int64_t width = logits.size(2);
  at::Tensor scores;
  at::Tensor labels;
  at::Tensor queries;
  if (is_softmax) {
    std::tie(scores, labels) = logits.softmax(2).narrow(2, 0, width - 1).max(2);
    std::tie(scores, queries) = scores.topk(std::min(limit, scores.size(1)), 1);
    labels = labels.gather(1, queries);
  } else {
    const auto [best, places] = logits.flatten(1).topk(std::min(limit, logits.size(1) * width), 1);
    scores = best.sigmoid();
    labels = places.remainder(width);
    queries = places.div(width, "floor");
  }
  return at::cat({scores.unsqueeze(2), labels.to(at::kFloat).unsqueeze(2),
                  boxes.gather(1, queries.unsqueeze(2).expand({-1, -1, 4}))},
                 2);
}

class CocoEvaluation final : public Evaluation {
 public:
  CocoEvaluation(const ImageSet& set, const Head& head, const DetectionConfig& config)
      : set_(set), head_(head), config_(config), categories_(head.width) {
    for (std::uint32_t category = 0; category < set.labels.size(); ++category) {
      if (set.labels[category] != kNoLabel) categories_[set.labels[category]] = category;
    }
  }

  void add(const Forward& model, const Batch& batch) override {
    const Tensors outputs = model.padded(batch.tensors);
    const at::Tensor best =
        best_predictions(find_named(outputs, head_.logits)->to(at::kFloat),
                         find_named(outputs, head_.boxes)->to(at::kFloat),
                         config_.loss.is_softmax(), config_.predictions.per_image)
            .cpu()
            .contiguous();
    const auto* rows = best.const_data_ptr<float>();
    const auto* unit = box_units_of(batch).const_data_ptr<double>();
    for (const Sample& sample : batch.samples) {
      for (std::int64_t at = 0; at < best.size(1); ++at, rows += kColumns) {
        keep(sample.index, rows, unit[0], unit[1]);
      }
      unit += 2;
    }
  }

  Metrics finish(Group& group, Reporter& reporter) override {
    const Coco& coco = set_.coco();
    const std::vector<Detection> all = from_shards(coco, group.all_gather(to_shard(found_)));
    const unsigned threads = at::get_num_threads();
    if (!reporter.folder().empty()) {
      write_predictions(reporter.folder() / "predictions.json", coco, all, threads);
      draw(all, reporter);
    }
    Metrics metrics;
    for (const double figure : coco_figures(coco, all, threads)) {
      metrics.emplace_back(kCocoFigureNames[metrics.size()], figure);
    }
    return metrics;
  }

 private:
  void keep(std::uint32_t image, const float* row, double unit_width, double unit_height) {
    const double width = std::max(row[kWidth], 0.0F);
    const double height = std::max(row[kHeight], 0.0F);
    const std::array xywh{static_cast<float>((row[kCentreX] - width / 2) * unit_width),
                          static_cast<float>((row[kCentreY] - height / 2) * unit_height),
                          static_cast<float>(width * unit_width),
                          static_cast<float>(height * unit_height)};
    if (!std::isfinite(row[kScore] + xywh[0] + xywh[1] + xywh[2] + xywh[3])) {
      fail(Fault::refused, "{}: the model's predictions for image {} are not finite", set_.file(),
           as_json(set_.coco().images[image].id));
    }
    // A head that is indexed by id has logits that stand for no category.
    if (const auto category = categories_[static_cast<std::size_t>(row[kLabel])]) {
      found_.push_back({image, *category, row[kScore], xywh});
    }
  }

  void draw(std::span<const Detection> rest, const Reporter& reporter) const {
    const Coco& coco = set_.coco();
    const PredictionConfig& config = config_.predictions;
    for (std::uint32_t image = 0; image < std::min(config.draw, std::ssize(coco.images)); ++image) {
      const std::span<const Detection> found = take_image(rest, image);
      const std::filesystem::path name = coco.images[image].file_name;
      reporter.file(fmt::format("drawings/{}-{}.png", image + 1, name.stem().string()),
                    drawing(*set_.open(image), coco, found, config.draw_threshold));
    }
  }

  const ImageSet& set_;
  const Head& head_;
  const DetectionConfig& config_;
  /// By label.
  std::vector<std::optional<std::uint32_t>> categories_;
  std::vector<Detection> found_;
};

}  // namespace

std::unique_ptr<Evaluation> coco_evaluation(const ImageSet& set, const Head& head,
                                            const DetectionConfig& config) {
  return std::make_unique<CocoEvaluation>(set, head, config);
}

}  // namespace ckpt::train
