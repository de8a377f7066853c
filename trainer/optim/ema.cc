#include "optim/ema.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/empty_like.h>

#include <cmath>

#include "ckpt/measure.h"

namespace ckpt::train {
namespace {

/// An average in 16 bits would hardly move. An observer's range starts at Inf, and its average
/// would be NaN.
bool can_be_averaged(const Weight& weight) {
  return weight.tensor.is_floating_point() && weight.tensor.element_size() >= 4 &&
         (weight.is_parameter() ||
          statistics({weight.stored->tensor}).front().non_finite.infs == 0);
}

}  // namespace

Ema::Ema(const TrainConfig& config, const Model& model)
    : decay_(config.ema_decay), warmup_steps_(config.ema_warmup_steps) {
  for (const Weight& weight : model.weights()) {
    if (!is_on() || !weight.changes() || !weight.is_in_state_dict()) {
      tensors_.push_back(weight.tensor);
      continue;
    }
    tensors_.push_back(at::empty_like(weight.tensor));
    Pairs& pairs = can_be_averaged(weight) ? averaged_ : copied_;
    pairs.own.push_back(tensors_.back());
    pairs.live.push_back(weight.tensor.detach());
  }
}

void Ema::reset() const {
  for (const Pairs* pairs : {&averaged_, &copied_}) {
    if (!pairs->own.empty()) at::_foreach_copy_(pairs->own, pairs->live);
  }
}

void Ema::update(std::int64_t steps) const {
  const at::AutoDispatchBelowADInplaceOrView skips_autograd;
  const double ramp =
      warmup_steps_ > 0 ? -std::expm1(-static_cast<double>(steps) / warmup_steps_) : 1;
  if (!averaged_.own.empty()) at::_foreach_lerp_(averaged_.own, averaged_.live, 1 - decay_ * ramp);
  if (!copied_.own.empty()) at::_foreach_copy_(copied_.own, copied_.live);
}

}  // namespace ckpt::train
