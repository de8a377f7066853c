#include <sstream>

#include "ckpt/text.h"
#include "core/fail.h"
#include "data/loader.h"
#include "evaluate.h"
#include "io/parallel.h"
#include "loop.h"
#include "profile.h"
#include "run/start.h"
#include "step.h"

namespace ckpt::train {
namespace {

/// The ranks share the reading. Throws with every sample that cannot be read.
void check_samples(Session& session, const Dataset& dataset) {
  const std::int64_t ranks = session.group.size();
  std::vector<std::string> faults((dataset.size() - session.group.rank() + ranks - 1) / ranks);
  parallel_for(faults.size(), session.device.cores(), [&](std::size_t i, unsigned) {
    if (stop_signal() != 0) throw Stopped();
    try {
      dataset.check(static_cast<std::int64_t>(i) * ranks + session.group.rank());
    } catch (const Error& error) {
      faults[i] = error.what() + std::string(1, '\0');
    }
  });
  std::string own;
  for (const std::string& fault : faults) own += fault;
  faults.clear();
  for (const std::string& part : session.group.all_gather(own)) {
    std::istringstream lines(part);
    for (std::string line; std::getline(lines, line, '\0');) faults.push_back(line);
  }
  if (faults.empty()) return;
  throw Error(Fault::damaged, counted(faults.size(), "sample") + " cannot be read", faults);
}

void dry_run(Session& session) {
  session.introduce();
  std::istringstream summary(session.model.summary());
  for (std::string line; std::getline(summary, line);) session.reporter.say(line);
  check_samples(session, *session.task->train);
  if (session.task->val) check_samples(session, *session.task->val);

  Step step(session);
  const Shard rest = session.sampler.shard(0);
  session.progress.samples = 0;
  session.progress.loss_sums.clear();
  step.run(
      Loader(*session.task->train, rest, session.device, 0).take(session.config.train.accumulate));
  step.settle();
  if (session.task->val) try_evaluation(session);
  session.reporter.say(fmt::format(
      "all is in order; the loss of a trial step is {:.6g}",
      session.progress.loss_sums.front().second / static_cast<double>(session.progress.samples)));
}

/// Returns false if it was asked to stop.
bool evaluate_only(Session& session) {
  const std::optional<Metrics> metrics = evaluate(session);
  if (metrics) session.reporter.record(*metrics);
  return metrics.has_value();
}

bool train_in_folder(Session& session) {
  const Progress& progress = session.progress;
  if (progress.epoch >= session.config.train.epochs) {
    session.reporter.say(
        fmt::format("nothing is left to do: train.epochs is {}", session.config.train.epochs));
    return true;
  }
  session.folder.set_damage_aside();
  session.reporter.open(session.folder.path(), progress);
  session.introduce();
  const bool is_complete = train(session);
  session.reporter.say(fmt::format("{} {} after {}", is_complete ? "wrote" : "stopped, and saved",
                                   (session.folder.path() / "last.pth").string(),
                                   counted(progress.global_step, "step")));
  return is_complete;
}

void run_session(Session& session) {
  const Options& options = session.options;
  const bool writes = !options.dry_run && !options.profile && !options.output_dir.empty();
  // Looking at a run that is under way does it no harm.
  if (writes && !options.eval_only && session.group.rank() == 0) session.folder.claim();
  start(session);
  defer_stop_signals();
  bool is_complete = true;
  if (options.dry_run) {
    dry_run(session);
  } else if (options.profile) {
    profile(session);
  } else if (options.eval_only) {
    if (writes) session.reporter.open_without_run(session.folder.path());
    is_complete = evaluate_only(session);
  } else {
    is_complete = train_in_folder(session);
  }
  session.group.finish();
  if (!is_complete) throw Stopped();
}

}  // namespace

void run_rank(const Options& options, const Config& config, const Placement& placement) {
  try {
    Session session(options, config, placement);
    try {
      run_session(session);
    } catch (const std::exception& error) {
      session.reporter.log_last_words(error.what());
      throw;
    }
  } catch (const c10::Error& error) {
    throw Error(Fault::io, error.what_without_backtrace());
  }
}

}  // namespace ckpt::train
