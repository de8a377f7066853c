#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>

#include "ckpt/text.h"
#include "core/fail.h"
#include "data/class_folders.h"
#include "images/crops.h"
#include "images/image_file.h"
#include "program/shapes.h"
#include "tasks/task.h"

namespace ckpt::train {
namespace {

/// No argument of a Python function has this name.
constexpr const char* kLabels = "<labels>";

class ImageFolder final : public Dataset {
 public:
  ImageFolder(ClassFolders folders, const ImageConfig& config, const Port& input, bool augments)
      : folders_(std::move(folders)),
        config_(config),
        rendering_(config, input.example[1]),
        input_name_(input.name),
        augments_(augments) {}

  std::int64_t size() const override { return std::ssize(folders_.images); }
  std::string digest() const override { return folders_.digest(); }
  void check(std::int64_t index) const override { ImageFile(path_of(index)).check_all_data(); }

  Batch load(std::span<const Sample> samples, at::TensorOptions options) const override {
    const std::int64_t height = config_.size[0];
    const std::int64_t width = config_.size[1];
    const at::Tensor images = at::empty({std::ssize(samples), rendering_.channels, height, width},
                                        options.dtype(at::kFloat));
    const at::Tensor labels = at::empty({std::ssize(samples)}, options.dtype(at::kLong));
    for (std::int64_t i = 0; i < std::ssize(samples); ++i) {
      labels.mutable_data_ptr<std::int64_t>()[i] = folders_.images[samples[i].index].label;
      ImageFile image(path_of(samples[i].index));
      Random random({samples[i].seed});
      const Region region = augments_ ? training_crop(image.whole(), config_, random)
                                      : validation_crop(image.whole(), config_);
      const Canvas canvas{images.mutable_data_ptr<float>() + i * images.stride(0),
                          width,
                          height,
                          1,
                          width,
                          width * height};
      const bool flips = augments_ && config_.flip && random.coin();
      image.render(region, rendering_, flips ? canvas.mirrored() : canvas);
    }
    return {{{input_name_, images}, {kLabels, labels}}};
  }

 private:
  std::string path_of(std::int64_t index) const {
    return folders_.root / folders_.images[index].path;
  }

  ClassFolders folders_;
  ImageConfig config_;
  Rendering rendering_;
  std::string input_name_;
  bool augments_;
};

const Port& images_port(const Archive& program) {
  const Shape& shape = program.inputs.front().example;
  if (program.inputs.size() != 1 || shape.size() != 4 || (shape[1] != 1 && shape[1] != 3) ||
      !is_floating(program.inputs.front().dtype)) {
    fail(Fault::usage, "{}: a classifier takes only float images [batch, 3 or 1, height, width]",
         program.file);
  }
  return program.inputs.front();
}

const Port& logits_port(const Archive& program) {
  auto port = std::ranges::find(program.outputs, "logits", &Port::name);
  if (port == program.outputs.end()) {
    const auto is_matrix = [](const Port& output) { return output.example.size() == 2; };
    if (std::ranges::count_if(program.outputs, is_matrix) > 1) {
      fail(Fault::usage,
           "{}: several of its outputs could be the logits; return them alone, or in a dict as "
           "logits",
           program.file);
    }
    port = std::ranges::find_if(program.outputs, is_matrix);
  }
  if (port == program.outputs.end() || port->example.size() != 2) {
    fail(Fault::usage, "{}: a classifier returns logits [batch, classes]", program.file);
  }
  return *port;
}

at::Tensor logits_in(const Tensors& outputs, const Forward& model) {
  return find_named(outputs, logits_port(model.program.archive()).name)->to(at::kFloat);
}

class Accuracy final : public Averages {
  void add(const Forward& model, const Batch& batch) override {
    const at::Tensor logits = logits_in(model.padded(batch.tensors), model);
    const at::Tensor& labels = *find_named(batch.tensors, kLabels);
    const at::Tensor five = std::get<1>(logits.topk(std::min<std::int64_t>(5, logits.size(1))));
    count({{"val_loss", at::cross_entropy_loss(logits, labels)},
           {"top1", logits.argmax(1).eq(labels).mean(at::kDouble)},
           {"top5", five.eq(labels.unsqueeze(1)).any(1).mean(at::kDouble)}},
          batch.size());
  }
};

class Classification final : public Task {
 public:
  Classification(std::vector<std::string> classes, std::int64_t head, double label_smoothing)
      : classes_(std::move(classes)), head_(head), label_smoothing_(label_smoothing) {}

  Tensors losses(const Forward& model, const Batch& batch) const override {
    constexpr std::int64_t kIgnoresNone = -100;
    return {{"loss", at::cross_entropy_loss(logits_in(model(batch.tensors), model),
                                            *find_named(batch.tensors, kLabels), {},
                                            at::Reduction::Mean, kIgnoresNone, label_smoothing_)}};
  }
  bool is_replayable() const override { return true; }

  std::unique_ptr<Evaluation> evaluation() const override { return std::make_unique<Accuracy>(); }
  std::vector<std::string> metric_names() const override { return {"top1", "top5", "val_loss"}; }

  std::string classes() const override {
    std::string lines;
    for (const std::string& name : classes_) lines += printable(name) + "\n";
    return lines;
  }

  void introduce(Reporter& reporter) const override {
    if (head_ > std::ssize(classes_)) {
      reporter.warn(fmt::format("the head has {} outputs, for {} classes", head_, classes_.size()));
    }
    reporter.file("classes.txt", classes());
  }

 private:
  std::vector<std::string> classes_;
  std::int64_t head_;
  double label_smoothing_;
};

}  // namespace

std::unique_ptr<Task> classification_task(Config& config, const Archive& program,
                                          const Archive& eval_program) {
  const DataConfig& data = config.data;
  const Shape& example = images_port(program).example;
  Shape& size = config.data.image.size;
  size = size.empty() ? Shape{example[2], example[3]} : Shape{size.front(), size.back()};
  const auto dataset = [&](ClassFolders folders, const Archive& archive, std::int64_t batch,
                           bool augments) {
    const Port& input = images_port(archive);
    check_shapes(archive, {{batch, input.example[1], size[0], size[1]}});
    if (logits_port(archive).example[1] < std::ssize(folders.classes)) {
      fail(Fault::usage, "{}: its head has {} outputs, but {} has {} classes", archive.file,
           logits_port(archive).example[1], data.train.string(), folders.classes.size());
    }
    return std::make_unique<ImageFolder>(std::move(folders), data.image, input, augments);
  };

  ClassFolders train = scan_class_folders(data.train);
  auto task = std::make_unique<Classification>(train.classes, logits_port(program).example[1],
                                               config.loss.label_smoothing);
  if (!data.val.empty()) {
    task->val = dataset(scan_class_folders(data.val, train.classes), eval_program,
                        *data.val_batch_size, false);
  }
  task->train = dataset(std::move(train), program, *data.batch_size, true);
  return task;
}

}  // namespace ckpt::train
