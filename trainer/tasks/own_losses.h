#pragma once

#include <optional>
#include <string>
#include <vector>

#include "program/program.h"

/// The losses of a program that computes them itself.
namespace ckpt::train {

/// Among its outputs, those that are single numbers.
struct LossTerms {
  /// `loss`, `loss_total` or the only one. Without it the objective is the sum of the others.
  std::optional<std::string> objective;
  std::vector<std::string> others;
};

/// Throws if there are none.
LossTerms terms_of(const Archive& program);

/// As `Task::losses` gives them.
Tensors losses_in(const Tensors& outputs, const Archive& program);

}  // namespace ckpt::train
