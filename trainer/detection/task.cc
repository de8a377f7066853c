#include "tasks/task.h"

#include <ATen/Context.h>

#include <algorithm>

#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "detection/coco_figures.h"
#include "detection/dataset.h"
#include "detection/evaluation.h"
#include "detection/labels.h"
#include "detection/set_loss.h"
#include "tasks/own_losses.h"

namespace ckpt::train {
namespace {

void resolve_image_size(Config& config, const DetectorInputs& inputs) {
  Shape& size = config.data.image.size;
  const FramingConfig& framing = config.detection.framing;
  if (size.empty() && !framing.scales.empty()) size = {std::ranges::max(framing.scales)};
  if (framing.max_size > 0 && (size.empty() || size.front() != size.back())) {
    fail(Fault::usage, "{}: data.max_size needs the shorter side, as one data.image_size",
         config.file);
  }
  const Shape& example = inputs.images->example;
  size = size.empty() ? Shape{example[2], example[3]} : Shape{size.front(), size.back()};
}

/// The width that all heads share, but for those that only tell objects from background.
std::optional<std::int64_t> class_width(const Archive& program, const Archive& eval_program,
                                        const SetLossConfig& loss) {
  std::optional<std::int64_t> width;
  for (const Archive* archive : {&program, &eval_program}) {
    if (!has_heads(*archive)) continue;
    for (const Head& head : heads_of(*archive)) {
      if (!width) width = head.width;
      if (head.width == *width || (!head.suffix.empty() && head.width == loss.width_for(1))) {
        continue;
      }
      fail(Fault::usage, "{}: its {} has a width of {}, but that of pred_logits in {} is {}",
           archive->file, head.logits, head.width, program.file, *width);
    }
  }
  return width;
}

class DetectionTask final : public Task {
 public:
  DetectionTask(Config& config, const Archive& program, const Archive& eval_program) {
    const DetectorInputs inputs(program);
    if (inputs.takes_targets()) {
      terms_of(program);
    } else {
      heads_ = heads_of(program);
    }
    resolve_image_size(config, inputs);
    DetectionConfig& detection = config.detection;
    // Nearly every batch then has a new shape, and cuDNN would try all its kernels on each.
    if (detection.framing.max_size > 0) at::globalContext().setBenchmarkCuDNN(false);
    const auto width = class_width(program, eval_program, detection.loss);

    train_set_ = std::make_shared<ImageSet>(config.data.train, detection.train_images);
    naming(train_set_->file(), [&] {
      detection.labels = labelling_for(train_set_->coco(), width, detection);
      train_set_->labels = training_labels(train_set_->coco(), detection.labels);
    });
    train = detection_dataset(train_set_, inputs, config, true);
    config_ = detection;
    if (config.data.val.empty()) return;
    if (detection.val_images.empty()) {
      fail(Fault::usage, "{}: it lacks data.val.images", config.file);
    }

    eval_head_ = heads_of(eval_program).front();
    val_set_ = std::make_shared<ImageSet>(config.data.val, detection.val_images);
    val_set_->labels = naming(val_set_->file(), [&] {
      return validation_labels(val_set_->coco(), train_set_->coco(), train_set_->labels);
    });
    val = detection_dataset(val_set_, DetectorInputs(eval_program), config, false);
  }

  void begin_step(const std::vector<Batch>& batches, std::int64_t, Group& group) override {
    if (heads_.empty()) return;
    std::string own;
    for (const Batch& batch : batches) {
      for (const std::int64_t count : targets_of(batch).counts) append(own, count);
    }
    step_counts_.clear();
    for (const std::string& counts : group.all_gather(own)) {
      for (std::size_t at = 0; at < counts.size(); at += sizeof(std::int64_t)) {
        step_counts_.push_back(load<std::int64_t>(&counts[at]));
      }
    }
  }

  Tensors losses(const Forward& model, const Batch& batch) const override {
    const Tensors outputs = model(batch.tensors);
    if (heads_.empty()) return losses_in(outputs, model.program.archive());
    std::vector<QuerySet> sets;
    for (const Head& head : heads_) {
      sets.push_back(
          {head.suffix, *find_named(outputs, head.logits), *find_named(outputs, head.boxes)});
    }
    return set_loss(sets, targets_of(batch), step_counts_, config_.loss);
  }

  std::unique_ptr<Evaluation> evaluation() const override {
    return coco_evaluation(*val_set_, eval_head_, config_);
  }
  std::vector<std::string> metric_names() const override {
    // A figure for a size that no object has is -1 whatever the model, so it can choose nothing.
    const auto figures = coco_figures(val_set_->coco(), {}, 1);
    std::vector<std::string> names;
    for (std::size_t i = 0; i < figures.size(); ++i) {
      if (figures[i] >= 0) names.emplace_back(kCocoFigureNames[i]);
    }
    return names;
  }

  std::string classes() const override {
    const Coco& coco = train_set_->coco();
    std::string lines = "label\tid\tname\n";
    for (std::size_t at = 0; at < coco.categories.size(); ++at) {
      lines += fmt::format("{}\t{}\t{}\n", train_set_->labels[at], as_json(coco.categories[at].id),
                           printable(coco.categories[at].name));
    }
    return lines;
  }

  void introduce(Reporter& reporter) const override {
    const auto& annotations = train_set_->coco().annotations;
    const auto is_trained_on = [&](const Annotation& each) {
      return train_set_->is_trained_on(each);
    };
    if (annotations.empty()) {
      reporter.warn(train_set_->file() + " has no annotations, so all is background");
    }
    if (!annotations.empty() && std::ranges::none_of(annotations, is_trained_on)) {
      fail(Fault::usage, "{}: nothing in it can be learned: {}", train_set_->file(),
           train_set_->summary());
    }
    reporter.say(fmt::format("{}: {}; labels: {}", train_set_->file(), train_set_->summary(),
                             config_.labels));
    reporter.file("categories.tsv", classes());
  }

 private:
  DetectionConfig config_;
  /// Empty if the program computes its own losses.
  std::vector<Head> heads_;
  Head eval_head_;
  std::shared_ptr<ImageSet> train_set_;
  std::shared_ptr<ImageSet> val_set_;
  /// The objects in each image of the current step, on all ranks.
  std::vector<std::int64_t> step_counts_;
};

}  // namespace

std::unique_ptr<Task> detection_task(Config& config, const Archive& program,
                                     const Archive& eval_program) {
  return std::make_unique<DetectionTask>(config, program, eval_program);
}

}  // namespace ckpt::train
