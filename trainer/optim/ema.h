#pragma once

#include <vector>

#include "config/config.h"
#include "model.h"

namespace ckpt::train {

/// A moving average of a model's state dict.
class Ema {
 public:
  Ema(const TrainConfig& config, const Model& model);

  bool is_on() const { return decay_ > 0; }
  /// One for each weight. It is the weight itself for one that never changes, or if the EMA is off.
  const std::vector<at::Tensor>& tensors() const { return tensors_; }

  /// Makes it equal to the model.
  void reset() const;
  /// After so many steps.
  void update(std::int64_t steps) const;

 private:
  struct Pairs {
    std::vector<at::Tensor> own;
    std::vector<at::Tensor> live;
  };

  double decay_;
  double warmup_steps_;
  std::vector<at::Tensor> tensors_;
  Pairs averaged_;
  Pairs copied_;
};

}  // namespace ckpt::train
