#include "detection/dataset.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

constexpr const char* kBoxes = "boxes";
constexpr const char* kLabels = "labels";
constexpr const char* kCounts = "counts";
constexpr const char* kBoxUnits = "box units";

/// Fills the part of a plane that lies outside its top left `used`.
template <typename T>
void fill_padding(T* plane, Extent canvas, Extent used, T value) {
  for (std::int64_t y = 0; y < used.height; ++y) {
    std::fill(plane + y * canvas.width + used.width, plane + (y + 1) * canvas.width, value);
  }
  std::fill(plane + used.height * canvas.width, plane + canvas.height * canvas.width, value);
}

at::Tensor mask_of(const std::vector<Frame>& frames, Extent canvas, bool on_padding,
                   at::TensorOptions options) {
  at::Tensor mask =
      at::empty({std::ssize(frames), canvas.height, canvas.width}, options.dtype(at::kBool));
  bool* plane = mask.mutable_data_ptr<bool>();
  std::fill_n(plane, mask.numel(), !on_padding);
  for (const Frame& frame : frames) {
    fill_padding(std::exchange(plane, plane + mask.stride(0)), canvas, frame.size, on_padding);
  }
  return mask;
}

class DetectionDataset final : public Dataset {
 public:
  DetectionDataset(std::shared_ptr<const ImageSet> set, const DetectorInputs& inputs,
                   const Config& config, bool is_training)
      : set_(std::move(set)),
        inputs_(inputs),
        framer_(config.data.image, config.detection.framing, is_training),
        rendering_(config.data.image, inputs.images->example[1]) {}

  std::int64_t size() const override { return std::ssize(set_->coco().images); }
  std::string digest() const override { return set_->digest(); }
  void check(std::int64_t index) const override { set_->open(index)->check_all_data(); }

  void check_fits_program(std::int64_t batch_size) const {
    const Coco& coco = set_->coco();
    std::int64_t most_objects = 0;
    for (std::size_t image = 0; inputs_.takes_targets() && image < coco.images.size(); ++image) {
      const std::int64_t objects = std::ranges::count_if(
          coco.annotations_of(image),
          [&](const Annotation& annotation) { return set_->is_trained_on(annotation); });
      if (inputs_.boxes->expressions[1].empty() && objects > inputs_.boxes->example[1]) {
        fail(Fault::usage, "{}: image {} has {}, but {} takes {}; export it with dynamic targets",
             set_->file(), as_json(coco.images[image].id), counted(objects, "object"),
             inputs_.program->file, inputs_.boxes->example[1]);
      }
      most_objects = std::max(most_objects, objects);
    }
    for (const Extent canvas : framer_.largest_canvases(coco.images, inputs_.least_canvas())) {
      inputs_.check_batch(batch_size, canvas, most_objects);
    }
  }

  Batch load(std::span<const Sample> samples, at::TensorOptions options) const override {
    std::vector<std::unique_ptr<ImageFile>> files;
    std::vector<Frame> frames;
    for (const Sample& sample : samples) {
      files.push_back(set_->open(sample.index));
      frames.push_back(framer_.frame(files.back()->whole(), sample.seed, samples.front().seed));
    }
    const Extent canvas = framer_.canvas(frames, inputs_.least_canvas());
    Batch batch;
    batch.tensors.emplace_back(inputs_.images->name, render(files, frames, canvas, options));
    for (const Port* mask : {inputs_.mask, inputs_.pixel_mask}) {
      if (mask == nullptr) continue;
      batch.tensors.emplace_back(mask->name,
                                 mask_of(frames, canvas, mask == inputs_.mask, options));
    }
    batch.host = place_objects(samples, frames, canvas);
    if (inputs_.takes_targets()) add_padded_targets(batch, options);
    return batch;
  }

 private:
  at::Tensor render(std::vector<std::unique_ptr<ImageFile>>& files,
                    const std::vector<Frame>& frames, Extent canvas,
                    at::TensorOptions options) const {
    at::Tensor images =
        at::empty({std::ssize(frames), rendering_.channels, canvas.height, canvas.width},
                  options.dtype(at::kFloat));
    const std::int64_t plane = canvas.height * canvas.width;
    for (std::size_t at = 0; at < frames.size(); ++at) {
      const Frame& frame = frames[at];
      float* origin = images.mutable_data_ptr<float>() + at * images.stride(0);
      const Canvas used{origin, frame.size.width, frame.size.height, 1, canvas.width, plane};
      files[at]->render(frame.region, rendering_, frame.mirrored ? used.mirrored() : used);
      files[at].reset();
      for (std::int64_t channel = 0; channel < rendering_.channels; ++channel) {
        fill_padding(origin + channel * plane, canvas, frame.size, 0.0F);
      }
    }
    return images;
  }

  Tensors place_objects(std::span<const Sample> samples, const std::vector<Frame>& frames,
                        Extent canvas) const {
    // Without a mask a model cannot tell where an image ends, so its boxes are of the whole input.
    const bool sees_padding = inputs_.mask != nullptr || inputs_.pixel_mask != nullptr;
    std::vector<float> boxes;
    std::vector<std::int64_t> labels;
    std::vector<std::int64_t> counts(samples.size());
    std::vector<double> units;
    for (std::size_t at = 0; at < samples.size(); ++at) {
      const Frame& frame = frames[at];
      const Extent unit = sees_padding ? frame.size : canvas;
      units.push_back(frame.region.width * unit.width / frame.size.width);
      units.push_back(frame.region.height * unit.height / frame.size.height);
      for (const Annotation& annotation : set_->coco().annotations_of(samples[at].index)) {
        const std::optional<UnitBox> box = to_input(annotation.box, frame, unit);
        if (annotation.crowd || !box) continue;
        boxes.insert(boxes.end(), box->begin(), box->end());
        labels.push_back(set_->labels[annotation.category]);
        ++counts[at];
      }
    }
    return {{kBoxes, at::tensor(boxes).view({-1, 4})},
            {kLabels, at::tensor(labels)},
            {kCounts, at::tensor(counts)},
            {kBoxUnits, at::tensor(units).view({-1, 2})}};
  }

  void add_padded_targets(Batch& batch, at::TensorOptions options) const {
    const Targets targets = targets_of(batch);
    const std::int64_t images = std::ssize(targets.counts);
    const std::int64_t slots = inputs_.target_slots(std::ranges::max(targets.counts));
    const at::Tensor valid = at::zeros({images, slots}, options.dtype(at::kBool));
    for (std::int64_t image = 0; image < images; ++image) {
      std::fill_n(valid.mutable_data_ptr<bool>() + image * slots, targets.counts[image], true);
    }
    // Padding is a real box, since a loss that is masked after dividing by its area would be NaN.
    const at::Tensor boxes = at::empty({images, slots, 4}, options.dtype(at::kFloat)).fill_(0.5);
    const at::Tensor labels = at::zeros({images, slots}, options.dtype(at::kLong));
    batch.tensors.emplace_back(inputs_.valid->name, valid);
    batch.tensors.emplace_back(inputs_.boxes->name,
                               boxes.masked_scatter_(valid.unsqueeze(2), targets.boxes));
    if (inputs_.labels == nullptr) return;
    batch.tensors.emplace_back(inputs_.labels->name, labels.masked_scatter_(valid, targets.labels));
  }

  std::shared_ptr<const ImageSet> set_;
  DetectorInputs inputs_;
  Framer framer_;
  Rendering rendering_;
};

}  // namespace

std::unique_ptr<Dataset> detection_dataset(std::shared_ptr<const ImageSet> set,
                                           const DetectorInputs& inputs, const Config& config,
                                           bool is_training) {
  auto dataset = std::make_unique<DetectionDataset>(std::move(set), inputs, config, is_training);
  dataset->check_fits_program(is_training ? *config.data.batch_size : *config.data.val_batch_size);
  return dataset;
}

Targets targets_of(const Batch& batch) {
  const at::Tensor& counts = *find_named(batch.host, kCounts);
  const auto* first = counts.const_data_ptr<std::int64_t>();
  return {*find_named(batch.host, kBoxes),
          *find_named(batch.host, kLabels),
          {first, first + counts.numel()}};
}

const at::Tensor& box_units_of(const Batch& batch) { return *find_named(batch.host, kBoxUnits); }

}  // namespace ckpt::train
