#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/dataset.h"
#include "distributed/group.h"
#include "run/reporter.h"

namespace ckpt::train {

/// One pass of a rank over its part of the validation set.
class Evaluation {
 public:
  virtual ~Evaluation() = default;

  virtual void add(const Forward& model, const Batch& batch) = 0;
  /// Every rank calls it, even one that had no batch, and gets the figures of all together.
  virtual Metrics finish(Group& group, Reporter& reporter) = 0;
};

/// What is learned: the data, the loss and the figures that judge a model.
class Task {
 public:
  virtual ~Task() = default;

  /// Every rank calls it before each optimizer step, with its own batches, which may be none.
  /// `samples` counts those of all ranks.
  virtual void begin_step(const std::vector<Batch>& /*batches*/, std::int64_t /*samples*/, Group&) {
  }
  /// Scalars that are means over the batch's samples. The first is the objective, named `loss`.
  virtual Tensors losses(const Forward& model, const Batch& batch) const = 0;
  /// Whether `losses` depends on nothing but the batch's device tensors, and so can be replayed.
  virtual bool is_replayable() const { return false; }

  virtual std::unique_ptr<Evaluation> evaluation() const = 0;
  /// Those that can choose best.pth. The first does, unless the config names another.
  virtual std::vector<std::string> metric_names() const = 0;

  /// What each of the model's logits stands for, or empty if it has none.
  virtual std::string classes() const { return {}; }
  /// Says or writes what there is to know of the data.
  virtual void introduce(Reporter&) const {}

  std::unique_ptr<Dataset> train;
  /// Null if there is no validation set.
  std::unique_ptr<Dataset> val;
};

/// These check that the data suit the program, and fill in the settings that depend on it.
std::unique_ptr<Task> loss_task(Config& config, const Archive& program,
                                const Archive& eval_program);
std::unique_ptr<Task> classification_task(Config& config, const Archive& program,
                                          const Archive& eval_program);
std::unique_ptr<Task> detection_task(Config& config, const Archive& program,
                                     const Archive& eval_program);

/// An evaluation whose figures are means over the samples.
class Averages : public Evaluation {
 public:
  Metrics finish(Group& group, Reporter& reporter) override;

 protected:
  /// `means` are scalars over so many samples. This does not wait for the device.
  void count(const Tensors& means, std::int64_t samples);

 private:
  std::vector<std::string> names_;
  at::Tensor sums_;
  std::int64_t samples_ = 0;
};

/// Scalars as one vector, outside autograd.
at::Tensor stacked(const Tensors& scalars, at::ScalarType dtype);
/// The values of such a vector, which is on the CPU and holds doubles.
Metrics metrics_of(const std::vector<std::string>& names, const at::Tensor& values);

}  // namespace ckpt::train
