#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ckpt::train {

double Schedule::warmup() const {
  return static_cast<double>(config.warmup_steps) +
         std::round(config.warmup_epochs * static_cast<double>(epoch_steps));
}

double Schedule::factor(std::int64_t done) const {
  const auto step = static_cast<double>(done);
  const double warmup = this->warmup();
  const std::int64_t epoch = done / epoch_steps;
  double factor = step < warmup ? std::lerp(config.warmup_start, 1.0, step / warmup) : 1;
  if (config.name == "cosine" && step > warmup) {
    const double progress = (step - warmup) / (static_cast<double>(epochs * epoch_steps) - warmup);
    factor = std::lerp(config.min_lr_ratio, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
  }
  std::int64_t decays = std::ranges::count_if(
      config.milestones, [&](std::int64_t milestone) { return milestone <= epoch; });
  if (config.name == "step") decays = epoch / config.step_size;
  return factor * std::pow(config.gamma, decays);
}

}  // namespace ckpt::train
