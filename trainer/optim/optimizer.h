#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "model.h"

namespace ckpt::train {

/// The factor that keeps float16's small gradients from vanishing, as torch.amp.GradScaler has it.
struct Scaler {
  at::Tensor scale;
  at::Tensor growth_tracker;
};

/// Unscales and clips the gradients, and updates the parameters, without waiting for the device.
class Optimizer {
 public:
  struct Parameter {
    const Weight* weight;
    /// In the order of `slots()`.
    std::vector<at::Tensor> state;
  };
  struct Group {
    double lr;
    double weight_decay;
    std::vector<Parameter> parameters;
  };

  Optimizer(const Config& config, const Model& model, at::Device device);

  /// That of the parameters that no glob matches comes first. None is empty.
  const std::vector<Group>& groups() const { return groups_; }
  /// The names that torch.optim has for a parameter's state.
  const std::vector<std::string>& slots() const { return slots_; }
  const std::optional<Scaler>& scaler() const { return scaler_; }

  /// Takes the gradients. As in PyTorch, a parameter that has none is left alone.
  void step(double lr_factor);

 private:
  /// Parameters of one group and one dtype, as the fused kernels want them.
  struct Lists {
    const Group* group;
    std::vector<at::Tensor> parameters;
    std::vector<at::Tensor> gradients;
    std::vector<std::vector<at::Tensor>> state;
  };
  /// What the gradients are still to be divided by, and whether the step is to be skipped.
  struct Correction {
    std::optional<at::Tensor> divisor;
    std::optional<at::Tensor> overflowed;
  };

  std::vector<Lists> take_gradients() const;
  Correction correct(const std::vector<at::Tensor>& gradients) const;
  void update(const Lists& lists, double lr, const Correction& correction) const;

  OptimizerConfig config_;
  double clip_norm_;
  double clip_value_;
  std::vector<std::string> slots_;
  std::vector<Group> groups_;
  std::optional<Scaler> scaler_;
};

}  // namespace ckpt::train
