#pragma once

#include <cstdint>

#include "config/config.h"

namespace ckpt::train {

/// What every group's learning rate is multiplied by. It has no state to save.
struct Schedule {
  ScheduleConfig config;
  std::int64_t epochs = 1;
  std::int64_t epoch_steps = 1;

  /// In steps.
  double warmup() const;
  /// For the step after `done` steps.
  double factor(std::int64_t done) const;
};

}  // namespace ckpt::train
