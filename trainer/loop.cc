#include "loop.h"

#include <cmath>

#include "autocast.h"
#include "core/fail.h"
#include "data/loader.h"
#include "run/saver.h"
#include "step.h"

namespace ckpt::train {
namespace {

using Clock = std::chrono::steady_clock;

bool is_due(std::int64_t count, std::int64_t interval) {
  return interval > 0 && count % interval == 0;
}

/// The steps that are left of the current epoch. Returns false if it was asked to stop.
bool train_epoch(Session& session, Step& step, Saver& saver) {
  const TrainConfig& config = session.config.train;
  const Sampler& sampler = session.sampler;
  const Progress& progress = session.progress;
  Loader loader(*session.task->train, sampler.shard(progress.epoch, progress.samples),
                session.device, session.config.data.workers);
  session.reporter.begin({fmt::format("epoch {}/{}", progress.epoch + 1, config.epochs),
                          sampler.steps_for(progress.samples), sampler.epoch_steps(),
                          sampler.step_samples(),
                          (config.epochs - progress.epoch - 1) * sampler.epoch_steps()});
  bool stops = false;
  while (progress.samples < sampler.epoch_samples() && !stops) {
    stops = step.run(loader.take(config.accumulate));
    const bool is_last = stops || progress.samples >= sampler.epoch_samples();
    const bool saves = is_due(progress.global_step, config.save_every_steps) && !is_last;
    if (is_last || saves || is_due(progress.global_step, config.log_every)) step.settle();
    saves ? saver.save() : saver.check();
    session.reporter.advance(sampler.steps_for(progress.samples),
                             [&] { return step.latest_loss(); });
  }
  return !stops;
}

/// Notes the metric if it is the best so far. Of a loss less is better, and of the rest more.
bool improves(const Metrics& metrics, const std::string& name, Metrics& best) {
  const double* value = find_named(metrics, name);
  const double* before = find_named(best, name);
  const bool is_loss = name.starts_with("val_") || name.starts_with("train_");
  if (value == nullptr || !std::isfinite(*value)) return false;
  if (before != nullptr && (is_loss ? *value >= *before : *value <= *before)) return false;
  best = {{name, *value}};
  return true;
}

/// Moves the progress on to the next epoch. Returns whether this one is the best so far.
bool close_epoch(Session& session, const Metrics& validation, Clock::time_point began) {
  Progress& progress = session.progress;
  const std::int64_t last_step = (progress.epoch + 1) * session.sampler.epoch_steps() - 1;
  Metrics figures = scaled(progress.loss_sums, 1 / static_cast<double>(progress.samples), "train_");
  figures.insert(figures.end(), validation.begin(), validation.end());
  progress = {
      .epoch = progress.epoch + 1, .global_step = progress.global_step, .best = progress.best};

  session.reporter.scalars(progress.global_step, scaled(figures, 1, "epoch/"));
  Metrics record{{"epoch", progress.epoch}, {"global_step", progress.global_step}};
  record.insert(record.end(), figures.begin(), figures.end());
  record.emplace_back("lr",
                      session.optimizer->groups().front().lr * session.schedule.factor(last_step));
  record.emplace_back("seconds", std::chrono::duration<double>(Clock::now() - began).count());
  session.reporter.record(record);
  return improves(figures, session.config.train.best_metric, progress.best);
}

}  // namespace

bool train(Session& session) {
  const TrainConfig& config = session.config.train;
  const Progress& progress = session.progress;
  Step step(session);
  Saver saver(session);
  while (progress.epoch < config.epochs) {
    const Clock::time_point began = Clock::now();
    const bool is_last = progress.epoch + 1 == config.epochs;
    const bool evaluates =
        session.task->val && (is_last || is_due(progress.epoch + 1, config.eval_every));
    std::optional<Metrics> validation;
    if (train_epoch(session, step, saver)) validation = evaluates ? evaluate(session) : Metrics();
    if (!validation) {
      saver.save_and_wait();
      return false;
    }
    const bool is_best = close_epoch(session, *validation, began);
    if (is_last) {
      saver.save_and_wait(is_best);
    } else if (is_best || is_due(progress.epoch, config.save_every_epochs) ||
               is_due(progress.global_step, config.save_every_steps)) {
      saver.save(is_best);
    }
  }
  return true;
}

std::optional<Metrics> evaluate(Session& session) {
  const at::NoGradGuard no_grad;
  const Device& device = session.device;
  const Program& program = session.validation_program();
  const bool takes_ema = session.config.train.eval_weights == "ema";
  Forward forward =
      session.model.bind(program, takes_ema ? session.ema.tensors() : session.model.tensors());
  for (std::size_t i = 0; i < forward.weights.size(); ++i) {
    if (program.writes(program.archive().weights[i]))
      forward.weights[i] = forward.weights[i].clone();
  }
  // A model that draws noise gets the same each time, and training gets its own sequence back.
  const std::string random_state = device.random_state();
  device.seed(session.group.rank());

  const Dataset& data = *session.task->val;
  const Sampler sampler{data.size(), *session.config.data.val_batch_size, session.group.rank(),
                        session.group.size()};
  const Shard shard = sampler.shard(0);
  Loader loader(data, shard, device, session.config.data.workers);
  const std::unique_ptr<Evaluation> evaluation = session.task->evaluation();
  session.reporter.begin({"validation", 0, shard.batches(), sampler.step_samples()});
  std::int64_t done = 0;
  while (done < shard.batches() && stop_signal() == 0) {
    const Autocast autocast(device.id().type(), device.autocast_dtype());
    evaluation->add(forward, loader.take(1).front());
    session.reporter.advance(++done);
  }
  device.set_random_state(random_state);
  if (session.group.any(done < shard.batches())) return std::nullopt;
  return evaluation->finish(session.group, session.reporter);
}

}  // namespace ckpt::train
