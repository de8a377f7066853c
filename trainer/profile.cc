#include "profile.h"

#include <ATen/record_function.h>

#include "core/fail.h"
#include "data/loader.h"
#include "step.h"
#include "support/json.h"
#include "support/table.h"

namespace ckpt::train {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kWarmupSteps = 3;
constexpr int kMeasuredSteps = 10;
constexpr std::size_t kOperatorsShown = 15;

/// Adds up the time between its calls, once the device has caught up.
class Stopwatch {
 public:
  explicit Stopwatch(const Device& device) : device_(device) {}

  void lap(std::string_view name) {
    device_.synchronize();
    const std::chrono::duration<double, std::milli> taken = Clock::now() - last_;
    if (!name.empty()) {
      add_weighted(milliseconds, {{std::string(name), taken.count()}}, 1.0 / kMeasuredSteps);
    }
    last_ = Clock::now();
  }

  Metrics milliseconds;

 private:
  const Device& device_;
  Clock::time_point last_ = Clock::now();
};

/// LibTorch's callbacks cannot capture. A GPU's backward pass has a thread of its own, but the
/// first one waits for it.
Stopwatch* operator_watch = nullptr;
thread_local int operator_depth = 0;

std::unique_ptr<at::ObserverContext> on_operator_start(const at::RecordFunction&) {
  if (operator_depth++ == 0) operator_watch->lap("");
  return nullptr;
}

void on_operator_end(const at::RecordFunction& function, at::ObserverContext*) {
  const std::string_view name = function.name();
  if (--operator_depth == 0) operator_watch->lap(name.substr(name.rfind(' ') + 1));
}

void print(const Metrics& phases, Metrics operators, bool json) {
  std::ranges::sort(operators, std::greater(), &Metrics::value_type::second);
  const auto total_of = [](const Metrics& times) {
    double total = 0;
    for (const auto& time : times) total += time.second;
    return total;
  };
  cli::Table table({{"kind"},
                    {"name"},
                    {"ms a step", cli::Colour::plain, true},
                    {"share", cli::Colour::plain, true}});
  cli::Json document;
  for (const auto& [kind, times] : {std::pair("phase", &phases), {"operator", &operators}}) {
    for (std::size_t i = 0; i < std::min(times->size(), kOperatorsShown); ++i) {
      const auto& [name, time] = (*times)[i];
      document[kind][name] = time;
      if (json) continue;
      table.add(
          {{kind},
           {name},
           {fmt::format("{:.3f}", time), cli::Colour::plain, true},
           {fmt::format("{:.1f}%", 100 * time / total_of(*times)), cli::Colour::plain, true}});
    }
  }
  json ? cli::print_json(document) : table.print();
}

}  // namespace

void profile(Session& session) {
  Step step(session);
  Progress& progress = session.progress;
  std::optional<Loader> loader;
  const auto take_steps = [&](int count, Stopwatch& watch) {
    step.lap = [&](std::string_view phase) { watch.lap(phase); };
    for (int i = 0; i < count; ++i) {
      if (!loader || progress.samples >= session.sampler.epoch_samples()) {
        progress.samples = 0;
        loader.emplace(*session.task->train, session.sampler.shard(progress.epoch), session.device,
                       session.config.data.workers);
      }
      const std::vector<Batch> batches = loader->take(session.config.train.accumulate);
      watch.lap("data");
      if (step.run(batches)) throw Stopped();
    }
  };
  Stopwatch unused(session.device);
  take_steps(kWarmupSteps, unused);
  Stopwatch phases(session.device);
  take_steps(kMeasuredSteps, phases);

  // Apart from the phases, since timing each operator slows them.
  Stopwatch operators(session.device);
  operator_watch = &operators;
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(on_operator_start, on_operator_end));
  take_steps(kMeasuredSteps, unused);
  at::removeCallback(handle);
  operator_watch = nullptr;
  if (session.group.rank() == 0) {
    print(phases.milliseconds, operators.milliseconds, session.options.json);
  }
}

}  // namespace ckpt::train
