#include "run/saver.h"

#include "ckpt/measure.h"
#include "core/fail.h"
#include "run/state.h"

namespace ckpt::train {
namespace {

void check_finite(const NamedTensors& named, bool allows_inf, std::int64_t step) {
  std::vector<Tensor> tensors;
  for (const auto& entry : named) tensors.push_back(entry.second);
  const std::vector<Statistics> all = statistics(tensors, {.threads = 1});
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i].non_finite.nans > 0 || (all[i].non_finite.infs > 0 && !allows_inf)) {
      fail(Fault::refused, "{} is not finite after step {}, so that step is not saved",
           named[i].first, step);
    }
  }
}

}  // namespace

void Saver::save_and_wait(bool is_best) {
  begin(is_best, false);
  finish();
}

void Saver::begin(bool is_best, bool goes_on) {
  const auto began = std::chrono::steady_clock::now();
  finish();
  Snapshot snapshot = take_snapshot(session_, goes_on);
  if (session_.group.rank() > 0) return;
  auto write = [this, is_best, factor = session_.lr_factor()](Snapshot&& given) {
    // Freed as soon as it is written, and not with the future.
    const Snapshot snapshot = std::move(given);
    const std::int64_t step = snapshot.run.progress.global_step;
    check_finite(snapshot.trained, false, step);
    check_finite(snapshot.buffers, true, step);
    session_.folder.store(checkpoint_of(snapshot.run, session_.config.optimizer, factor), step,
                          is_best, session_.config.train.keep);
  };
  writing_ = std::async(std::launch::async, write, std::move(snapshot));
  if (!goes_on) return;
  const std::chrono::duration<double> stall = std::chrono::steady_clock::now() - began;
  session_.reporter.log(fmt::format("saving step {}; training waited {:.4f} s",
                                    session_.progress.global_step, stall.count()));
}

void Saver::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    finish();
  }
}

void Saver::finish() {
  if (writing_.valid()) writing_.get();
}

}  // namespace ckpt::train
