#include <torch/nn/module.h>
#include <torch/utils.h>

#include "ckpt/error.h"
#include "ckpt/torch.h"
#include "ckpt/weights.h"
#include "ops/keys.h"
#include "ops/pairing.h"

namespace ckpt {
namespace {

std::vector<Entry> weights_of(const Checkpoint& checkpoint, const RunOptions& run) {
  return normalized(one_weight_set(checkpoint, run).tensors, checkpoint.name());
}

const Tensor& dense(const Checkpoint& checkpoint, const Entry& entry) {
  if (entry.node()->special) {
    throw Error(Fault::unsupported, c10::str(checkpoint.name(), ": ", entry.path, " is a ",
                                             name(entry.node()->special->layout), " tensor"));
  }
  return entry.node()->tensor;
}

void collect(const torch::nn::Module& module, const std::string& path, StateDict& state) {
  for (const StateDict& own : {module.named_parameters(false), module.named_buffers(false)}) {
    for (const auto& item : own) {
      if (item.value().defined()) state.insert(join_path(path, item.key()), item.value().detach());
    }
  }
  for (const auto& child : module.named_children()) {
    collect(*child.value(), join_path(path, child.key()), state);
  }
}

}  // namespace

StateDict state_dict(const torch::nn::Module& module) {
  StateDict state;
  collect(module, "", state);
  return state;
}

StateDict load_state_dict(const std::string& argument, const RunOptions& run) {
  const Checkpoint checkpoint = open(argument);
  const std::vector<Entry> weights = weights_of(checkpoint, run);
  std::vector<Tensor> tensors;
  tensors.reserve(weights.size());
  for (const Entry& entry : weights) tensors.push_back(dense(checkpoint, entry));
  const std::vector<at::Tensor> loaded = to_aten(tensors, run);
  StateDict state;
  for (std::size_t i = 0; i < weights.size(); ++i) state.insert(weights[i].path, loaded[i]);
  return state;
}

LoadReport load(torch::nn::Module& module, const std::string& argument,
                const LoadOptions& options) {
  const Checkpoint checkpoint = open(argument);
  const std::vector<Entry> weights = weights_of(checkpoint, options.run);
  const StateDict own = state_dict(module);
  std::vector<Entry> places;
  for (const auto& item : own) places.push_back({normalized_key(item.key())});
  const Pairing pairing = pair_by_path(places, weights);

  LoadReport report;
  std::vector<std::string> problems;
  const auto note = [&](const std::vector<const Entry*>& entries, std::vector<std::string>& list,
                        std::string_view kind) {
    for (const Entry* entry : entries) {
      if (keys::is_batch_counter(entry->path)) continue;
      list.push_back(entry->path);
      if (options.strict) problems.push_back(c10::str(kind, ": ", entry->path));
    }
  };
  note(pairing.removed, report.missing, "missing");
  note(pairing.added, report.unexpected, "unexpected");
  std::vector<Tensor> sources;
  std::vector<at::Tensor> targets;
  for (const auto& [place, weight] : pairing.pairs) {
    sources.push_back(dense(checkpoint, *weight));
    targets.push_back(own[place - places.data()].value());
    if (const Shape wanted = targets.back().sizes().vec(); wanted != sources.back().shape) {
      problems.push_back(c10::str("misshapen: ", weight->path, " is ",
                                  to_string(sources.back().shape), ", but the module has ",
                                  to_string(wanted)));
    }
  }
  if (!problems.empty()) {
    throw Error(
        Fault::refused,
        c10::str(checkpoint.name(), ": it does not fit the module (", problems.front(), ")"),
        problems);
  }

  // Damage shows only once all is read, so nothing is copied before then.
  const std::vector<at::Tensor> loaded = to_aten(sources, options.run);
  const torch::NoGradGuard no_grad;
  for (std::size_t i = 0; i < targets.size(); ++i) targets[i].copy_(loaded[i]);
  return report;
}

void save(const StateDict& state, const std::filesystem::path& path, const SaveOptions& options) {
  Checkpoint checkpoint;
  Arena& arena = checkpoint.arena();
  checkpoint.root() = arena.ordered_dict();
  const std::vector<Tensor> tensors = from_aten(state.values());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    checkpoint.root().object()->add(arena, state[i].key(), arena.tensor(tensors[i]));
  }
  save(checkpoint, path, options);
}

}  // namespace ckpt
