#include "run/state.h"

#include <ATen/ops/empty_strided.h>
#include <fmt/ranges.h>

#include "ckpt/torch.h"
#include "ckpt/weights.h"
#include "core/fail.h"
#include "distributed/replicas.h"
#include "run/given_weights.h"
#include "run/python_run.h"

namespace ckpt::train {
namespace {

/// A copy is whole once the device has been waited for.
Tensor on_host(const at::Tensor& tensor, const Device& device, bool will_change) {
  if (!will_change && tensor.is_cpu()) return from_aten({tensor}).front();
  const at::Tensor copy = at::empty_strided(tensor.sizes(), tensor.strides(),
                                            device.host_options().dtype(tensor.dtype()));
  return from_aten({copy.copy_(tensor.detach(), /*non_blocking=*/true)}).front();
}

void snapshot_weights(const Session& session, bool goes_on, Snapshot& snapshot) {
  const std::vector<Weight>& weights = session.model.weights();
  std::vector<std::pair<Tensor, Tensor>> copies(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Weight& weight = weights[i];
    if (!weight.is_in_state_dict() && !weight.changes()) continue;
    auto& [model, ema] = copies[i];
    model = on_host(weight.tensor, session.device, goes_on && weight.changes());
    const at::Tensor& averaged = session.ema.tensors()[i];
    ema = averaged.is_same(weight.tensor) ? model : on_host(averaged, session.device, goes_on);
    if (weight.changes()) {
      (weight.is_parameter() ? snapshot.trained : snapshot.buffers)
          .emplace_back(weight.names[0], model);
    }
    if (!weight.is_in_state_dict()) snapshot.run.other_buffers.emplace_back(weight.names[0], model);
  }
  for (const StoredWeight& stored : session.program.archive().weights) {
    if (stored.role > StoredWeight::Role::buffer) continue;
    const auto& [model, ema] = copies[session.model.find(stored.name) - weights.data()];
    snapshot.run.model.emplace_back(stored.name, model);
    snapshot.run.ema.emplace_back(stored.name, ema);
  }
}

void snapshot_optimizer(const Session& session, bool goes_on, Snapshot& snapshot) {
  const Optimizer& optimizer = *session.optimizer;
  for (const Optimizer::Group& group : optimizer.groups()) {
    SavedGroup saved{group.lr, group.weight_decay};
    for (const auto& [weight, state] : group.parameters) {
      saved.parameters.push_back({weight->names.front()});
      for (std::size_t i = 0; i < state.size(); ++i) {
        const Tensor copy = on_host(state[i], session.device, goes_on);
        saved.parameters.back().state.emplace_back(optimizer.slots()[i], copy);
        snapshot.trained.emplace_back(
            fmt::format("{} of {}", optimizer.slots()[i], weight->names[0]), copy);
      }
    }
    snapshot.run.groups.push_back(std::move(saved));
  }
  if (const auto& scaler = optimizer.scaler()) {
    snapshot.run.scaler = {scaler->scale.item<double>(),
                           scaler->growth_tracker.item<std::int64_t>()};
  }
}

void name_parameters(const Session& session, SavedRun& run) {
  const auto place = [](const Weight& weight) {
    return std::pair(normalized_key(weight.names.front()), weight.stored->tensor.shape);
  };
  std::vector<Layout> orders(2);
  for (const Weight& weight : session.model.weights()) {
    if (weight.is_parameter()) orders[0].push_back(place(weight));
    if (weight.tensor.requires_grad()) orders[1].push_back(place(weight));
  }
  std::vector<Layout> groups;
  for (const Optimizer::Group& group : session.optimizer->groups()) {
    groups.emplace_back();
    for (const auto& parameter : group.parameters) {
      groups.back().push_back(place(*parameter.weight));
    }
  }
  name_parameters(run, orders, groups);
}

void restore_optimizer(const Session& session, const SavedRun& run, Loads& loads) {
  const Optimizer& optimizer = *session.optimizer;
  std::unordered_map<std::string, const NamedTensors*> states;
  for (const SavedGroup& group : run.groups) {
    for (const SavedParameter& parameter : group.parameters) {
      if (!parameter.state.empty()) states[parameter.name] = &parameter.state;
    }
  }
  for (const Optimizer::Group& group : optimizer.groups()) {
    for (const auto& [weight, own] : group.parameters) {
      for (const std::string& name : weight->names) {
        const auto found = states.extract(normalized_key(name));
        if (found.empty()) continue;
        const NamedTensors& state = *found.mapped();
        if (!std::ranges::is_permutation(names_of(state), optimizer.slots())) {
          fail(Fault::refused, "{}: its optimizer keeps {}, which is not the state of this {}",
               run.file, fmt::join(names_of(state), ", "), session.config.optimizer.name);
        }
        for (std::size_t i = 0; i < own.size(); ++i) {
          const Tensor& saved = *find_named(state, optimizer.slots()[i]);
          if (saved.shape != own[i].sizes().vec()) {
            fail(Fault::refused, "{}: {} of {} has the shape {}", run.file, optimizer.slots()[i],
                 name, to_string(saved.shape));
          }
          loads.emplace_back(own[i], saved);
        }
      }
    }
  }
  // What is left must be frozen now.
  for (const Weight& weight : session.model.weights()) {
    for (const std::string& name : weight.names) states.erase(normalized_key(name));
  }
  if (!states.empty()) {
    fail(Fault::refused, "{}: its optimizer has state for {}, which the model lacks", run.file,
         states.begin()->first);
  }
  if (optimizer.scaler() && run.scaler) {
    optimizer.scaler()->scale.fill_(run.scaler->scale);
    optimizer.scaler()->growth_tracker.fill_(run.scaler->growth_tracker);
  }
}

}  // namespace

Snapshot take_snapshot(Session& session, bool goes_on) {
  Snapshot snapshot{{.identity = session.identity, .progress = session.progress}};
  snapshot.run.random_states = session.group.all_gather(session.device.random_state());
  if (session.group.rank() > 0) return snapshot;
  snapshot_weights(session, goes_on, snapshot);
  snapshot_optimizer(session, goes_on, snapshot);
  session.device.synchronize();
  return snapshot;
}

void restore(Session& session, SavedRun& run) {
  const Model& model = session.model;
  name_parameters(session, run);
  Loads loads;
  restore_optimizer(session, run, loads);
  load_model(model, cover(model, run.model, run.file));
  session.ema.reset();
  if (session.ema.is_on() && !run.ema.empty()) {
    const Coverage coverage = cover(model, run.ema, run.file + ":ema");
    for (std::size_t i = 0; i < coverage.sources.size(); ++i) {
      if (coverage.sources[i] == nullptr || !model.weights()[i].changes()) continue;
      loads.emplace_back(session.ema.tensors()[i], *coverage.sources[i]);
    }
  }
  for (const auto& [name, tensor] : run.other_buffers) {
    if (const Weight* weight = model.find(name)) loads.emplace_back(weight->tensor, tensor);
  }
  load_all(loads);
  session.progress = run.progress;
  if (!run.identity.empty()) return;
  const std::int64_t epoch_steps = session.sampler.epoch_steps();
  std::optional<std::int64_t> steps = steps_of_python_run(run, epoch_steps);
  if (!steps) {
    steps = (run.progress.epoch + 1) * epoch_steps;
    session.reporter.warn(
        fmt::format("nothing in it says whether its epoch, {}, is a count or an index, so {} are "
                    "taken as done; "
                    "ckpt-edit --set global_step N would say",
                    run.progress.epoch, run.progress.epoch + 1));
  }
  session.progress = {*steps / epoch_steps, *steps,
                      *steps % epoch_steps * session.sampler.step_samples()};
}

void share_state(Session& session, const std::vector<std::string>& random_states, bool is_resumed) {
  Group& group = session.group;
  Progress& progress = session.progress;
  const Metrics counts{{"epoch", progress.epoch},
                       {"global_step", progress.global_step},
                       {"samples", progress.samples},
                       {"random_states", random_states.size()},
                       {"is_resumed", is_resumed}};
  const std::vector<Metrics> rows =
      summed({group.broadcast(serialized({counts, progress.loss_sums, progress.best}))});
  const auto count = [&](std::string_view name) {
    return std::llround(*find_named(rows[0], name));
  };
  progress = {count("epoch"), count("global_step"), count("samples"), rows[1], rows[2]};

  // Where a new run's ranks would start, and elsewhere for a rank that joins later.
  session.device.seed(session.config.train.seed + group.rank() +
                      progress.global_step * group.size());
  for (int rank = 0; rank < count("random_states"); ++rank) {
    const std::string state = group.broadcast(group.rank() == 0 ? random_states[rank] : "");
    if (rank == group.rank()) session.device.set_random_state(state);
  }

  std::vector<at::Tensor> tensors = session.model.tensors();
  for (std::size_t i = 0; i < session.model.weights().size(); ++i) {
    if (!session.ema.tensors()[i].is_same(tensors[i])) tensors.push_back(session.ema.tensors()[i]);
  }
  if (count("is_resumed") != 0) {
    for (const Optimizer::Group& each : session.optimizer->groups()) {
      for (const auto& [weight, state] : each.parameters) {
        tensors.insert(tensors.end(), state.begin(), state.end());
      }
    }
    if (const auto& scaler = session.optimizer->scaler()) {
      tensors.insert(tensors.end(), {scaler->scale, scaler->growth_tracker});
    }
  }
  if (group.size() > 1) Broadcast(tensors).run(group);
}

}  // namespace ckpt::train
