#include "evaluate.h"

#include "autocast.h"
#include "data/loader.h"

namespace ckpt::train {
namespace {

/// Feeds it at most so many of this rank's batches. Returns false if it was asked to stop.
bool feed(Session& session, Evaluation& evaluation, std::int64_t most_batches) {
  const at::NoGradGuard no_grad;
  const Device& device = session.device;
  const Program& program = session.validation_program();
  const bool takes_ema = session.config.train.eval_weights == "ema";
  Forward forward =
      session.model.bind(program, takes_ema ? session.ema.tensors() : session.model.tensors());
  for (std::size_t i = 0; i < forward.weights.size(); ++i) {
    if (program.writes(program.archive().weights[i])) {
      forward.weights[i] = forward.weights[i].clone();
    }
  }
  // A model that draws noise gets the same each time, and training gets its own sequence back.
  const std::string random_state = device.random_state();
  device.seed(session.group.rank());

  const Dataset& data = *session.task->val;
  const Sampler sampler{data.size(), *session.config.data.val_batch_size, session.group.rank(),
                        session.group.size()};
  const Shard shard = sampler.shard(0);
  Loader loader(data, shard, device, session.config.data.workers);
  const std::int64_t batches = std::min(shard.batches(), most_batches);
  session.reporter.begin({"validation", 0, batches, sampler.step_samples()});
  std::int64_t done = 0;
  while (done < batches && stop_signal() == 0) {
    const Autocast autocast(device.id().type(), device.autocast_dtype());
    evaluation.add(forward, loader.take(1).front());
    session.reporter.advance(++done);
  }
  device.set_random_state(random_state);
  return !session.group.any(done < batches);
}

}  // namespace

std::optional<Metrics> evaluate(Session& session) {
  const std::unique_ptr<Evaluation> evaluation = session.task->evaluation();
  if (!feed(session, *evaluation, INT64_MAX)) return std::nullopt;
  return evaluation->finish(session.group, session.reporter);
}

void try_evaluation(Session& session) { feed(session, *session.task->evaluation(), 1); }

}  // namespace ckpt::train
