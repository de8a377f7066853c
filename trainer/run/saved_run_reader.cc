#include <unordered_map>

#include "ckpt/measure.h"
#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "run/saved_run.h"
#include "run/weight_sets.h"

namespace ckpt::train {
namespace {

/// None if `dict` is not one, or lacks the key.
Value field(Value dict, std::string_view key) {
  const Value* found = dict.object() == nullptr ? nullptr : dict.object()->find(key);
  return found == nullptr ? Value() : *found;
}

Named<Value> children_of(Value container) {
  Named<Value> children;
  if (!is_container(container)) return children;
  for_each_child(container,
                 [&](Value key, Value& child) { children.emplace_back(key_text(key), child); });
  return children;
}

const Tensor& tensor_in(Value value, std::string_view what) {
  if (value.tensor() == nullptr || value.tensor()->special) {
    fail(Fault::damaged, "{} is not a dense tensor", what);
  }
  return value.tensor()->tensor;
}

std::string text_in(Value value, std::string_view what) {
  if (!value.is_string()) fail(Fault::damaged, "{} is not a text", what);
  return std::string(value.text());
}

std::optional<double> as_number(Value value) {
  if (value.is(Value::Kind::integer)) return static_cast<double>(value.integer());
  if (value.is(Value::Kind::real)) return value.real();
  if (value.tensor() == nullptr || tensor_in(value, "a count").numel() != 1) return std::nullopt;
  return statistics({value.tensor()->tensor}).front().finite.mean;
}

double number_in(Value dict, std::string_view key) {
  const std::optional<double> number = as_number(field(dict, key));
  if (!number) fail(Fault::damaged, "{} is not a number", key);
  return *number;
}

std::int64_t count_in(Value dict, std::string_view key) {
  const double count = number_in(dict, key);
  if (!(count >= 0 && count < 1e15)) fail(Fault::damaged, "{} is {}", key, count);
  return static_cast<std::int64_t>(count);
}

Metrics metrics_in(Value dict) {
  Metrics metrics;
  for (const auto& entry : children_of(dict)) {
    metrics.emplace_back(entry.first, number_in(dict, entry.first));
  }
  return metrics;
}

NamedTensors state_in(Value dict) {
  NamedTensors state;
  for (const auto& [slot, value] : children_of(dict)) {
    if (value.is(Value::Kind::none)) continue;
    if (value.tensor() != nullptr) {
      state.emplace_back(slot, tensor_in(value, slot));
      continue;
    }
    // PyTorch before 1.12 counts steps in an int.
    std::string bytes;
    append(bytes, static_cast<float>(number_in(dict, slot)));
    state.emplace_back(slot, Tensor::over(memory_source(bytes), DType::float32, {}));
  }
  return state;
}

std::vector<SavedGroup> groups_in(Value& root) {
  std::vector<Value> optimizers;
  walk(root, [&](const Entry& entry) {
    if (field(*entry.slot, "state").object() == nullptr ||
        param_groups_of(*entry.slot) == nullptr) {
      return Walk::enter;
    }
    optimizers.push_back(*entry.slot);
    return Walk::skip;
  });
  if (optimizers.size() != 1) {
    fail(Fault::usage, "it holds {}, so it cannot be resumed; -t starts from its weights",
         counted(optimizers.size(), "optimizer"));
  }
  const Named<Value> all_states = children_of(field(optimizers.front(), "state"));
  std::unordered_map<std::string, Value> states(all_states.begin(), all_states.end());
  std::vector<SavedGroup> groups;
  for (const auto& group : children_of(*param_groups_of(optimizers.front()))) {
    const Named<Value> names = children_of(field(group.second, "param_names"));
    std::vector<SavedParameter> parameters;
    for (const auto& number : children_of(field(group.second, "params"))) {
      SavedParameter parameter{.state = state_in(states[key_text(number.second)])};
      if (parameters.size() < names.size()) {
        parameter.name = normalized_key(text_in(names[parameters.size()].second, "a param_name"));
      } else if (number.second.is_string()) {
        // torch.distributed.checkpoint puts the names in the numbers' place.
        parameter.name = normalized_key(number.second.text());
      }
      parameters.push_back(std::move(parameter));
    }
    if (!parameters.empty()) groups.push_back({.parameters = std::move(parameters)});
  }
  return groups;
}

void read_weights(const Checkpoint& checkpoint, SavedRun& run) {
  const std::vector<WeightSet> sets = weight_sets(checkpoint, false);
  if (sets.size() != 1) {
    fail(Fault::usage, "it holds {} beside any EMA, so it cannot be resumed",
         counted(sets.size(), "weight set"));
  }
  run.model = tensors_of(sets.front(), checkpoint);
  if (const auto emas = weight_sets(checkpoint, true); emas.size() == 1) {
    run.ema = tensors_of(emas.front(), checkpoint);
  }
}

void read_own(Value root, Value own, SavedRun& run) {
  if (const std::int64_t version = count_in(own, "version"); version != kRunVersion) {
    fail(Fault::unsupported, "it is a training checkpoint of version {}; this ckpt-train knows {}",
         version, kRunVersion);
  }

  run.progress = {count_in(root, "epoch"), count_in(root, "global_step"), count_in(own, "samples"),
                  metrics_in(field(own, "loss_sums")), metrics_in(field(own, "best"))};
  for (const auto& [name, tensors] : {std::pair("model", &run.model), {"ema", &run.ema}}) {
    for (const auto& [key, value] : children_of(field(root, name))) {
      tensors->emplace_back(normalized_key(key), tensor_in(value, key));
    }
  }
  for (const auto& state : children_of(field(own, "rng"))) {
    run.random_states.push_back(read_all(values(tensor_in(state.second, "an RNG state"))));
  }
  for (const auto& buffer : children_of(field(own, "buffers"))) {
    const std::span<Value> pair = buffer.second.tuple();
    if (pair.size() != 2) fail(Fault::damaged, "a buffer is not a name and a tensor");
    run.other_buffers.emplace_back(text_in(pair[0], "a buffer's name"),
                                   tensor_in(pair[1], "a buffer"));
  }
}

std::int64_t first_count(Value root, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (as_number(field(root, key)) >= 0) return count_in(root, key);
  }
  return -1;
}

}  // namespace

Identity identity_in(const Checkpoint& checkpoint) {
  Identity identity;
  for (const auto& [key, value] : children_of(field(field(checkpoint.root(), "run"), "identity"))) {
    identity[key] = text_in(value, key);
  }
  return identity;
}

SavedRun read_saved_run(const std::string& file) {
  const Checkpoint checkpoint = open(file);
  SavedRun run{file};
  naming(file, [&] {
    Value& root = checkpoint.root();
    run.groups = groups_in(root);
    run.identity = identity_in(checkpoint);
    if (!run.identity.empty()) {
      read_own(root, field(root, "run"), run);
    } else {
      read_weights(checkpoint, run);
      run.progress.epoch = first_count(root, {"epoch", "last_epoch"});
      run.progress.global_step =
          first_count(root, {"global_step", "step", "iteration", "iter_num", "iter"});
      for (const char* key : {"scheduler", "lr_scheduler", "scheduler_state_dict"}) {
        run.scheduler_count =
            std::max(run.scheduler_count, first_count(field(root, key), {"last_epoch"}));
      }
      if (run.progress.epoch < 0) {
        run.progress.epoch = run.scheduler_count = first_count(root, {"start_epoch"});
      }
    }
    for (const auto& entry : children_of(root)) {
      if (!as_number(field(entry.second, "_growth_tracker"))) continue;
      run.scaler = {number_in(entry.second, "scale"), count_in(entry.second, "_growth_tracker")};
    }
  });
  return run;
}

}  // namespace ckpt::train
