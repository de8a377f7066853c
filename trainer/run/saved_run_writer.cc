#include "run/saved_run.h"

namespace ckpt::train {
namespace {

/// Makes only what `torch.load(weights_only=True)` accepts.
class Builder {
 public:
  explicit Builder(Arena& arena) : arena_(arena) {}

  template <typename T>
  Value of(const T& item) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      return arena_.text(item);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return arena_.tensor(item);
    } else {
      return Value(item);
    }
  }

  template <typename Pairs = Named<Value>>
  Value dict(const Pairs& pairs = {}) {
    const Value dict = arena_.object(Object::Form::dict);
    for (const auto& [key, item] : pairs) dict.object()->add(arena_, key, of(item));
    return dict;
  }

  Value list(std::vector<Value> items) {
    return arena_.object({.form = Object::Form::list, .items = std::move(items)});
  }

  Value optimizer(const SavedRun& run, const OptimizerConfig& config, double lr_factor) {
    const Value state = dict();
    std::vector<Value> groups;
    std::int64_t next = 0;
    for (const SavedGroup& group : run.groups) {
      std::vector<Value> numbers;
      std::vector<Value> names;
      for (const SavedParameter& parameter : group.parameters) {
        numbers.emplace_back(next++);
        names.push_back(of(parameter.name));
        if (parameter.state.empty()) continue;
        state.object()->entries.push_back({numbers.back(), dict(parameter.state)});
      }
      Named<Value> fields = settings_of(config);
      fields.insert(fields.begin(), {"lr", Value(group.initial_lr * lr_factor)});
      fields.insert(fields.end(), {{"weight_decay", Value(group.weight_decay)},
                                   {"initial_lr", Value(group.initial_lr)},
                                   {"params", list(numbers)},
                                   {"param_names", list(names)}});
      groups.push_back(dict(fields));
    }
    return dict({{"state", state}, {"param_groups", list(groups)}});
  }

  Value scaler(const SavedScaler& scaler) {
    return dict({{"scale", Value(scaler.scale)},
                 {"growth_factor", Value(SavedScaler::kGrowth)},
                 {"backoff_factor", Value(SavedScaler::kBackoff)},
                 {"growth_interval", Value(SavedScaler::kGrowthInterval)},
                 {"_growth_tracker", Value(scaler.growth_tracker)}});
  }

  Value own_state(const SavedRun& run) {
    std::vector<Value> random_states;
    for (const std::string& state : run.random_states) {
      random_states.push_back(
          of(Tensor::over(memory_source(state), DType::uint8, {std::ssize(state)})));
    }
    // As a dict, with its dotted keys, this would be taken for a weight set.
    std::vector<Value> buffers;
    for (const auto& [name, tensor] : run.other_buffers) {
      buffers.push_back(arena_.tuple({of(name), of(tensor)}));
    }
    return dict({{"version", Value(kRunVersion)},
                 {"identity", dict(run.identity)},
                 {"samples", Value(run.progress.samples)},
                 {"loss_sums", dict(run.progress.loss_sums)},
                 {"best", dict(run.progress.best)},
                 {"rng", list(random_states)},
                 {"buffers", list(buffers)}});
  }

 private:
  /// `load_state_dict` replaces a group whole, so it needs all that `step` reads.
  Named<Value> settings_of(const OptimizerConfig& config) {
    const Value no(false);
    Named<Value> fields{{"maximize", no}, {"foreach", {}}, {"differentiable", no}, {"fused", {}}};
    if (config.name == "sgd") {
      fields.insert(fields.end(), {{"momentum", Value(config.momentum)},
                                   {"dampening", Value(0.0)},
                                   {"nesterov", Value(config.nesterov)}});
    } else {
      fields.emplace_back("betas", arena_.tuple({Value(config.betas[0]), Value(config.betas[1])}));
    }
    if (config.name == "adamw") {
      fields.insert(fields.end(), {{"eps", Value(config.eps)},
                                   {"amsgrad", no},
                                   {"capturable", no},
                                   {"decoupled_weight_decay", Value(true)}});
    }
    return fields;
  }

  Arena& arena_;
};

}  // namespace

Checkpoint checkpoint_of(const SavedRun& run, const OptimizerConfig& optimizer, double lr_factor) {
  Checkpoint checkpoint;
  Builder make(checkpoint.arena());
  Named<Value> fields{{"model", make.dict(run.model)},
                      {"ema", make.dict(run.ema)},
                      {"optimizer", make.optimizer(run, optimizer, lr_factor)},
                      {"epoch", Value(run.progress.epoch)},
                      {"global_step", Value(run.progress.global_step)}};
  if (run.scaler) fields.emplace_back("scaler", make.scaler(*run.scaler));
  fields.emplace_back("run", make.own_state(run));
  checkpoint.root() = make.dict(fields);
  return checkpoint;
}

}  // namespace ckpt::train
