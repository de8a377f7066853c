#include "loop.h"

#include <cmath>

#include "core/fail.h"
#include "data/loader.h"
#include "evaluate.h"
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

/// Notes the metric if it is the best so far.
bool improves(const Metrics& metrics, const TrainConfig& config, Metrics& best) {
  const double* value = find_named(metrics, config.best_metric);
  const double* before = find_named(best, config.best_metric);
  if (value == nullptr || !std::isfinite(*value)) return false;
  if (before != nullptr && (config.best_mode == "min" ? *value >= *before : *value <= *before)) {
    return false;
  }
  best = {{config.best_metric, *value}};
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
  if (const double* value = find_named(figures, session.config.train.best_metric);
      value != nullptr && !std::isfinite(*value)) {
    session.reporter.warn(session.config.train.best_metric +
                          " is not finite, so this epoch cannot be the best");
  }
  return improves(figures, session.config.train, progress.best);
}

}  // namespace

bool train(Session& session) {
  const TrainConfig& config = session.config.train;
  const Progress& progress = session.progress;
  Step step(session);
  Saver saver(session);
  bool has_evaluated = false;
  while (progress.epoch < config.epochs) {
    const Clock::time_point began = Clock::now();
    const bool is_last = progress.epoch + 1 == config.epochs;
    const bool evaluates =
        session.task->val && (is_last || is_due(progress.epoch + 1, config.eval_every));
    std::optional<Metrics> validation;
    if (train_epoch(session, step, saver)) {
      // The first evaluation is where a bad sample shows, and must not cost what has been trained.
      if (evaluates && !std::exchange(has_evaluated, true)) saver.save();
      validation = evaluates ? evaluate(session) : Metrics();
    }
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

}  // namespace ckpt::train
