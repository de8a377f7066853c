#include "step.h"

#include <ATen/ops/stack.h>

#include <cmath>

#include "autocast.h"
#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt::train {

namespace {

void warn_of_unused(Session& session) {
  std::vector<std::string> names;
  for (const Weight& weight : session.model.weights()) {
    if (weight.tensor.requires_grad() && !weight.tensor.grad().defined()) {
      names.push_back(weight.names.front());
    }
  }
  if (names.empty()) return;
  session.reporter.warn(fmt::format("the loss does not depend on {}, such as {}",
                                    counted(names.size(), "parameter"), names.front()));
}

}  // namespace

Step::Step(Session& session)
    : session_(session),
      forward_(session.model.bind(session.program, session.model.tensors())),
      replicas_(session.model, session.group),
      parameters_(session.model.trained()),
      may_replay_(session.device.cuda() != nullptr && session.config.train.cuda_graph &&
                  session.task->is_replayable() && session.group.size() == 1 &&
                  session.config.train.accumulate == 1) {}

at::Tensor Step::passes(const Batch& batch, double share, bool is_last) {
  const Tensors losses = [&] {
    const Autocast autocast(session_.device.id().type(), session_.device.autocast_dtype());
    return naming(fmt::format("step {}", session_.progress.global_step + 1),
                  [&] { return session_.task->losses(forward_, batch); });
  }();
  if (loss_names_.empty()) loss_names_ = names_of(losses);
  at::Tensor objective = losses.front().second;
  if (!objective.requires_grad()) {
    fail(Fault::usage, "{}: its loss depends on no parameter that is trained",
         session_.program.archive().file);
  }
  if (share != 1) objective = objective * share;
  if (const auto& scaler = session_.optimizer->scaler()) objective = objective * scaler->scale;
  if (lap) lap("forward");
  if (is_last) replicas_.expect_last_backward();
  objective.backward();
  if (lap) lap("backward");
  return stacked(losses, at::kFloat);
}

at::Tensor Step::replayed_passes(const Batch& batch) {
  const Cuda& cuda = *session_.device.cuda();
  // The first pass lets cuDNN try its kernels, which waits for the device. The second is judged.
  if (rehearsals_ < 2) {
    at::Tensor losses;
    const bool is_fit = cuda.try_out([&] { losses = passes(batch, 1, true); });
    if (++rehearsals_ == 2) may_replay_ = is_fit;
    return losses;
  }
  if (!replay_.run) {
    replay_.batch = batch;
    for (auto& [name, tensor] : replay_.batch.tensors) tensor = tensor.clone();
    replay_.run = naming("while capturing a CUDA graph, which train.cuda_graph turns off", [&] {
      return cuda.capture([&] { replay_.losses = passes(replay_.batch, 1, true); });
    });
    for (const at::Tensor& parameter : parameters_) replay_.gradients.push_back(parameter.grad());
    session_.reporter.log("the forward and backward passes run as a CUDA graph");
  }
  for (std::size_t i = 0; i < batch.tensors.size(); ++i) {
    replay_.batch.tensors[i].second.copy_(batch.tensors[i].second);
  }
  replay_.run();
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i].mutable_grad() = replay_.gradients[i];
  }
  return replay_.losses.clone();
}

bool Step::run(const std::vector<Batch>& batches) {
  Progress& progress = session_.progress;
  const Sampler& sampler = session_.sampler;
  const double lr_factor = session_.lr_factor();
  Unsettled step{std::min(sampler.step_samples(), sampler.epoch_samples() - progress.samples),
                 session_.optimizer->groups().front().lr * lr_factor};
  session_.task->begin_step(batches, step.samples, session_.group);
  for (const Batch& batch : batches) {
    const double share = static_cast<double>(batch.size()) / static_cast<double>(step.samples);
    const bool replays = may_replay_ && !lap && batch.size() == sampler.batch_size;
    latest_losses_ =
        replays ? replayed_passes(batch) : passes(batch, share, &batch == &batches.back());
    step.losses.emplace_back(latest_losses_, batch.size());
  }
  const bool stops = replicas_.finish_step(stop_signal() != 0);
  if (lap && session_.group.size() > 1) lap("exchange");
  if (progress.global_step == 0) warn_of_unused(session_);
  session_.optimizer->step(lr_factor);
  if (lap) lap("optimizer");
  session_.ema.update(++progress.global_step);
  if (lap && session_.ema.is_on()) lap("EMA");
  progress.samples += step.samples;
  unsettled_.push_back(std::move(step));
  return stops;
}

void Step::settle() {
  if (unsettled_.empty()) return;
  std::vector<at::Tensor> pending;
  for (const Unsettled& step : unsettled_) {
    for (const auto& batch : step.losses) pending.push_back(batch.first);
  }
  const at::Tensor values =
      pending.empty() ? at::Tensor() : at::stack(pending).to(at::kCPU, at::kDouble);
  std::vector<Metrics> sums;
  std::int64_t row = 0;
  for (const Unsettled& step : unsettled_) {
    sums.emplace_back();
    for (const auto& batch : step.losses) {
      add_weighted(sums.back(), metrics_of(loss_names_, values[row++]),
                   static_cast<double>(batch.second));
    }
  }
  if (session_.group.size() > 1) sums = summed(session_.group.all_gather(serialized(sums)));

  Progress& progress = session_.progress;
  Metrics window;
  std::int64_t samples = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (const double loss = sums[i].front().second; !std::isfinite(loss)) {
      throw Error(Fault::refused,
                  fmt::format("the loss is {} at step {}; nothing from there on is saved",
                              std::isnan(loss) ? "NaN" : "infinite",
                              progress.global_step - std::ssize(sums) + i + 1),
                  {"look at the data, or try a lower optimizer.lr, a warm-up or train.clip_norm"});
    }
    add_weighted(progress.loss_sums, sums[i], 1);
    add_weighted(window, sums[i], 1);
    samples += unsettled_[i].samples;
  }
  Metrics scalars = scaled(window, 1 / static_cast<double>(samples), "train/");
  scalars.emplace_back("train/lr", unsettled_.back().lr);
  session_.reporter.scalars(progress.global_step, scalars);
  unsettled_.clear();
}

double Step::latest_loss() const { return latest_losses_[0].item<double>(); }

}  // namespace ckpt::train
