#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include "ckpt/torch.h"
#include "ckpt/tree.h"
#include "core/fail.h"
#include "fingerprint.h"
#include "program/shapes.h"
#include "tasks/own_losses.h"
#include "tasks/task.h"

namespace ckpt::train {
namespace {

/// A larger file is read a batch at a time.
constexpr std::uint64_t kMostHeldBytes = 64 << 20;

/// A checkpoint with a tensor for each argument of a program, and a sample in each of their rows.
class TensorFile final : public Dataset {
 public:
  TensorFile(const std::string& file, const Archive& program, std::int64_t batch_size) {
    const Checkpoint checkpoint = open(file);
    Named<const TensorNode*> all;
    for (const Entry& entry : list_tensors(checkpoint.root())) {
      all.emplace_back(entry.path, entry.node());
    }
    std::vector<Shape> shapes;
    std::uint64_t bytes = 0;
    for (const Port& port : program.inputs) {
      const Tensor& tensor = naming(file, [&] { return std::cref(column_for(port, all)); });
      columns_.emplace_back(port.name, tensor);
      bytes += tensor.nbytes();
      shapes.push_back(tensor.shape);
      shapes.back().front() = batch_size;
    }
    check_shapes(program, shapes);
    // This also checks the CRCs, which reading a row cannot.
    digest_ = fingerprint(columns_);
    is_in_memory_ = bytes <= kMostHeldBytes;
    for (const auto& [name, tensor] : columns_) {
      const SourcePtr rows = values(tensor);
      const bool holds = is_in_memory_ || rows->access().sequential || !tensor.is_contiguous();
      rows_.push_back(holds ? memory_source(read_all(rows)) : rows);
    }
  }

  std::int64_t size() const override { return columns_.front().second.shape.front(); }
  std::string digest() const override { return digest_; }
  bool is_in_memory() const override { return is_in_memory_; }

  Batch load(std::span<const Sample> samples, at::TensorOptions options) const override {
    Batch batch;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const auto& [name, column] = columns_[i];
      Shape shape = column.shape;
      shape.front() = std::ssize(samples);
      const at::Tensor tensor = at::empty(shape, options.dtype(scalar_type_of(column.dtype)));
      const std::uint64_t row_bytes = column.nbytes() / size();
      auto* row = static_cast<std::byte*>(tensor.mutable_data_ptr());
      for (const Sample& sample : samples) {
        rows_[i]->read(sample.index * row_bytes, {row, row_bytes});
        row += row_bytes;
      }
      batch.tensors.emplace_back(name, tensor);
    }
    return batch;
  }

 private:
  const Tensor& column_for(const Port& port, const Named<const TensorNode*>& all) const {
    const auto* node = find_named(all, port.name);
    if (node == nullptr || (*node)->special) {
      std::vector<std::string> names = names_of(all);
      names.resize(std::min<std::size_t>(names.size(), 20));
      fail(Fault::usage, "it has no dense tensor for the program's argument {}; it has {}",
           port.name, fmt::join(names, ", "));
    }
    const Tensor& tensor = (*node)->tensor;
    if (tensor.shape.empty() || tensor.shape.front() == 0) {
      fail(Fault::usage, "{} has no samples along its first dimension", port.name);
    }
    if (!columns_.empty() && tensor.shape.front() != size()) {
      fail(Fault::usage, "{} has {} samples, but {} has {}", port.name, tensor.shape.front(),
           columns_.front().first, size());
    }
    // Integers as floats are more often pixels that lack their scaling than what was meant.
    const bool widens = is_floating(tensor.dtype) == is_floating(port.dtype) &&
                        (is_floating(port.dtype) || width(tensor.dtype) < width(port.dtype));
    if (tensor.dtype != port.dtype && (!widens || is_complex(tensor.dtype))) {
      fail(Fault::usage, "{} is {}, but the program takes {}", port.name, name(tensor.dtype),
           name(port.dtype));
    }
    return tensor;
  }

  NamedTensors columns_;
  std::vector<SourcePtr> rows_;
  std::string digest_;
  bool is_in_memory_ = false;
};

class LossTask final : public Task {
 public:
  LossTask(const Archive& program, const Archive& eval_program)
      : terms_(terms_of(program)), metric_names_{"val_loss"} {
    for (const std::string& name : terms_of(eval_program).others) {
      metric_names_.push_back("val_" + name);
    }
  }

  Tensors losses(const Forward& model, const Batch& batch) const override {
    return losses_in(model(batch.tensors), model.program.archive());
  }
  bool is_replayable() const override { return true; }

  std::unique_ptr<Evaluation> evaluation() const override { return std::make_unique<Losses>(); }
  std::vector<std::string> metric_names() const override { return metric_names_; }

  void introduce(Reporter& reporter) const override {
    if (terms_.objective) return;
    reporter.say(fmt::format("the objective is {}", fmt::join(terms_.others, " + ")));
  }

 private:
  class Losses final : public Averages {
    void add(const Forward& model, const Batch& batch) override {
      const std::int64_t accepted = nearest_batch(model.program.archive(), batch.size());
      if (accepted == batch.size()) return add_mean(model, batch.tensors, batch.size());
      // A mean cannot be rid of padding, but that of a sample's copies is the sample's own loss.
      for (std::int64_t i = 0; i < batch.size(); ++i) {
        Tensors copies = batch.tensors;
        for (auto& [name, tensor] : copies) {
          tensor = tensor.narrow(0, i, 1).repeat_interleave(accepted, 0);
        }
        add_mean(model, copies, 1);
      }
    }

    void add_mean(const Forward& model, const Tensors& inputs, std::int64_t samples) {
      Tensors means = losses_in(model(inputs), model.program.archive());
      for (auto& [name, mean] : means) name.insert(0, "val_");
      count(means, samples);
    }
  };

  LossTerms terms_;
  std::vector<std::string> metric_names_;
};

}  // namespace

std::unique_ptr<Task> loss_task(Config& config, const Archive& program,
                                const Archive& eval_program) {
  auto task = std::make_unique<LossTask>(program, eval_program);
  task->train = std::make_unique<TensorFile>(config.data.train, program, *config.data.batch_size);
  if (!config.data.val.empty()) {
    task->val =
        std::make_unique<TensorFile>(config.data.val, eval_program, *config.data.val_batch_size);
  }
  return task;
}

}  // namespace ckpt::train
