#include "optim/optimizer.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sign.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "core/fail.h"
#include "run/saved_run.h"

namespace ckpt::train {
namespace {

constexpr double kFirstScale = 65536;

std::vector<std::string> slots_of(const OptimizerConfig& config) {
  if (config.name == "adamw") return {"step", "exp_avg", "exp_avg_sq"};
  if (config.name == "lion") return {"exp_avg"};
  if (config.momentum > 0) return {"momentum_buffer"};
  return {};
}

/// The fused kernels pair elements by address, whatever the strides say.
at::Tensor laid_out_like(const at::Tensor& parameter, at::Tensor gradient) {
  if (gradient.is_sparse()) gradient = gradient.to_dense();
  if (gradient.strides() == parameter.strides()) return gradient;
  // The stride of a dimension of size 1 means nothing.
  return gradient.squeeze().strides() == parameter.squeeze().strides()
             ? gradient.as_strided(parameter.sizes(), parameter.strides())
             : at::empty_like(parameter).copy_(gradient);
}

}  // namespace

Optimizer::Optimizer(const Config& config, const Model& model, at::Device device)
    : config_(config.optimizer),
      clip_norm_(config.train.clip_norm),
      clip_value_(config.train.clip_value),
      slots_(slots_of(config_)) {
  groups_.push_back({config_.lr, config_.weight_decay});
  for (const GroupConfig& group : config_.groups) {
    model.check_globs(group.match, "optimizer.groups", &Weight::is_parameter);
    groups_.push_back(
        {group.lr.value_or(config_.lr), group.weight_decay.value_or(config_.weight_decay)});
  }
  const at::TensorOptions floats = at::TensorOptions(device).dtype(at::kFloat);
  for (const Weight& weight : model.weights()) {
    if (!weight.tensor.requires_grad()) continue;
    Parameter parameter{&weight};
    for (const std::string& slot : slots_) {
      parameter.state.push_back(slot == "step" ? at::zeros({}, floats)
                                               : at::zeros_like(weight.tensor));
    }
    const auto match = std::ranges::find_if(
        config_.groups, [&](const GroupConfig& group) { return weight.matches(group.match); });
    groups_[match == config_.groups.end() ? 0 : match - config_.groups.begin() + 1]
        .parameters.push_back(std::move(parameter));
  }
  for (std::size_t i = 0; i < config_.groups.size(); ++i) {
    const auto is_taken_earlier = [&](const Weight& weight) {
      return weight.tensor.requires_grad() && weight.matches(config_.groups[i].match);
    };
    if (groups_[i + 1].parameters.empty() &&
        std::ranges::any_of(model.weights(), is_taken_earlier)) {
      fail(Fault::usage,
           "{}: optimizer.groups.{} gets no parameter, since earlier groups take them all",
           config.file, i);
    }
  }
  std::erase_if(groups_, [](const Group& group) { return group.parameters.empty(); });
  if (groups_.empty()) fail(Fault::usage, "{}: no parameter is left to train", config.file);
  if (config.train.amp == "float16") {
    scaler_ = {at::full({}, kFirstScale, floats), at::zeros({}, floats.dtype(at::kInt))};
  }
}

std::vector<Optimizer::Lists> Optimizer::take_gradients() const {
  std::vector<Lists> all;
  for (const Group& group : groups_) {
    for (const Parameter& parameter : group.parameters) {
      const at::Tensor& tensor = parameter.weight->tensor;
      if (!tensor.grad().defined()) continue;
      auto lists = std::ranges::find_if(all, [&](const Lists& each) {
        return each.group == &group && each.parameters.front().dtype() == tensor.dtype();
      });
      if (lists == all.end()) {
        lists =
            all.insert(lists, {.group = &group, .state = decltype(Lists::state)(slots_.size())});
      }
      lists->parameters.push_back(tensor);
      lists->gradients.push_back(laid_out_like(tensor, std::move(tensor.mutable_grad())));
      for (std::size_t i = 0; i < slots_.size(); ++i) lists->state[i].push_back(parameter.state[i]);
    }
  }
  return all;
}

Optimizer::Correction Optimizer::correct(const std::vector<at::Tensor>& gradients) const {
  Correction correction;
  if (clip_norm_ > 0 || scaler_) {
    const at::Tensor norm =
        at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients))).to(at::kFloat);
    if (scaler_) correction = {scaler_->scale, norm.mul(0).ne(0).to(at::kFloat)};
    if (clip_norm_ > 0) {
      constexpr double kEpsilon = 1e-6;
      const at::Tensor excess =
          (scaler_ ? norm.div(scaler_->scale) : norm).add(kEpsilon).div_(clip_norm_).clamp_min_(1);
      correction.divisor = scaler_ ? excess.mul(scaler_->scale) : excess;
    }
  }
  // Otherwise the fused kernels divide as they go.
  if (correction.divisor && (clip_value_ > 0 || config_.name == "lion")) {
    at::_foreach_div_(gradients, *std::exchange(correction.divisor, std::nullopt));
  }
  if (clip_value_ > 0) {
    at::_foreach_clamp_min_(gradients, -clip_value_);
    at::_foreach_clamp_max_(gradients, clip_value_);
  }
  return correction;
}

void Optimizer::update(const Lists& lists, double lr, const Correction& correction) const {
  const double decay = lists.group->weight_decay;
  const auto& [divisor, overflowed] = correction;
  if (config_.name == "adamw") {
    const std::vector<at::Tensor>& steps = lists.state[0];
    at::_foreach_add_(steps, 1);
    at::_fused_adamw_(lists.parameters, lists.gradients, lists.state[1], lists.state[2], {}, steps,
                      lr, config_.betas[0], config_.betas[1], decay, config_.eps, /*amsgrad=*/false,
                      /*maximize=*/false, divisor, overflowed);
    if (overflowed) at::_foreach_sub_(steps, std::vector(steps.size(), *overflowed));
  } else if (config_.name == "sgd") {
    // Without dampening, a buffer of zeros makes the first step like any other.
    at::_fused_sgd_(lists.parameters, lists.gradients,
                    slots_.empty() ? at::TensorList() : lists.state[0], decay, config_.momentum, lr,
                    /*dampening=*/0, config_.nesterov, /*maximize=*/false,
                    /*is_first_step=*/false, divisor, overflowed);
  } else if (!overflowed || !overflowed->is_nonzero()) {
    const std::vector<at::Tensor> signs =
        at::_foreach_lerp(lists.state[0], lists.gradients, 1 - config_.betas[0]);
    at::_foreach_sign_(signs);
    if (decay > 0) at::_foreach_mul_(lists.parameters, 1 - lr * decay);
    at::_foreach_add_(lists.parameters, signs, -lr);
    at::_foreach_lerp_(lists.state[0], lists.gradients, 1 - config_.betas[1]);
  }
}

void Optimizer::step(double lr_factor) {
  const at::NoGradGuard no_grad;
  const at::AutoDispatchBelowADInplaceOrView skips_autograd;
  const std::vector<Lists> all = take_gradients();
  std::vector<at::Tensor> gradients;
  for (const Lists& lists : all) {
    gradients.insert(gradients.end(), lists.gradients.begin(), lists.gradients.end());
  }
  if (gradients.empty()) return;
  const Correction correction = correct(gradients);
  for (const Lists& lists : all) update(lists, lists.group->lr * lr_factor, correction);
  if (scaler_) {
    at::_amp_update_scale_(scaler_->scale, scaler_->growth_tracker, *correction.overflowed,
                           SavedScaler::kGrowth, SavedScaler::kBackoff,
                           SavedScaler::kGrowthInterval);
  }
}

}  // namespace ckpt::train
