#include "model.h"

#include <ATen/ops/empty.h>

#include "ckpt/text.h"
#include "ckpt/torch.h"
#include "ckpt/tree.h"
#include "core/fail.h"
#include "ops/alias_index.h"

namespace ckpt::train {
namespace {

at::Tensor empty_for(const Tensor& stored, at::Device device, bool channels_last) {
  return at::empty(stored.shape, at::TensorOptions(device).dtype(scalar_type_of(stored.dtype)),
                   channels_last && stored.shape.size() == 4 ? at::MemoryFormat::ChannelsLast
                                                             : at::MemoryFormat::Contiguous);
}

}  // namespace

bool Weight::matches(const std::vector<std::string>& globs) const {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return std::ranges::any_of(names, [&](const auto& name) { return glob_matches(glob, name); });
  });
}

void load_all(const Loads& loads) {
  // In parts, so that a model is never held twice.
  constexpr std::uint64_t kPartBytes = 16 << 20;
  for (auto next = loads.begin(); next != loads.end();) {
    auto first = next;
    std::vector<Tensor> part;
    for (std::uint64_t bytes = 0; next != loads.end() && bytes < kPartBytes; ++next) {
      part.push_back(next->second);
      bytes += next->second.nbytes();
    }
    for (const at::Tensor& read : to_aten(part)) (first++)->first.detach().copy_(read);
  }
}

Model::Model(const Program& program, const Config& config, at::Device device)
    : program_(program), device_(device) {
  const std::vector<StoredWeight>& all = program.archive().weights;
  std::vector<TensorNode> nodes;
  nodes.reserve(all.size());
  AliasIndex aliases;
  for (const StoredWeight& stored : all) {
    nodes.push_back({.tensor = stored.tensor});
    // A detached copy shares a parameter's memory, but is not tied to it.
    std::size_t index = aliases.add(nodes.back(), weights_.size());
    if (index < weights_.size() && weights_[index].is_parameter() &&
        stored.role != StoredWeight::Role::parameter) {
      index = weights_.size();
    }
    if (index == weights_.size()) {
      weights_.push_back({.stored = &stored,
                          .tensor = empty_for(stored.tensor, device, config.train.channels_last)});
    }
    Weight& weight = weights_[index];
    weight.names.push_back(stored.name);
    weight.is_written |= program.writes(stored);
    if (stored.role < weight.stored->role) weight.stored = &stored;
    index_[stored.name] = index;
  }
  check_globs(config.model.freeze, "model.freeze", &Weight::is_parameter);
  check_globs(config.model.reinit, "model.reinit", &Weight::is_in_state_dict);
  Loads loads;
  for (Weight& weight : weights_) {
    if (!weight.is_in_state_dict()) loads.emplace_back(weight.tensor, weight.stored->tensor);
    if (!weight.is_parameter() || !weight.stored->requires_grad ||
        weight.matches(config.model.freeze)) {
      continue;
    }
    if (weight.tensor.is_complex()) {
      fail(Fault::unsupported, "{}: {} is complex, and only real parameters are trained",
           program.archive().file, weight.names.front());
    }
    // Most updates are too small to change a 16-bit number.
    if (weight.tensor.element_size() < 4) weight.tensor = weight.tensor.to(at::kFloat);
    weight.tensor.set_requires_grad(true);
  }
  load_all(loads);
}

std::vector<at::Tensor> Model::tensors() const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(weights_.size());
  for (const Weight& weight : weights_) tensors.push_back(weight.tensor);
  return tensors;
}

std::vector<at::Tensor> Model::trained() const {
  std::vector<at::Tensor> trained = tensors();
  std::erase_if(trained, [](const at::Tensor& tensor) { return !tensor.requires_grad(); });
  return trained;
}

const Weight* Model::find(const std::string& name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &weights_[found->second];
}

void Model::check_globs(const std::vector<std::string>& globs, const std::string& key,
                        bool (Weight::*among)() const) const {
  for (const std::string& glob : globs) {
    const auto matches = [&](const Weight& weight) {
      return (weight.*among)() && weight.matches({glob});
    };
    if (std::ranges::none_of(weights_, matches)) {
      throw Error(Fault::usage,
                  fmt::format("{}: {} matches nothing in {}", key, glob, program_.archive().file),
                  {"a glob matches a whole name, as backbone.* does; ckpt-ls lists the names"});
    }
  }
}

Forward Model::bind(const Program& program, const std::vector<at::Tensor>& tensors) const {
  const bool is_own = &program == &program_;
  Forward forward{program};
  Loads loads;
  for (const StoredWeight& stored : program.archive().weights) {
    const Weight* weight = find(stored.name);
    const bool fits = weight != nullptr && weight->stored->tensor.shape == stored.tensor.shape &&
                      weight->stored->tensor.dtype == stored.tensor.dtype;
    if (fits && (is_own || weight->is_in_state_dict() || weight->is_written)) {
      forward.weights.push_back(tensors[weight - weights_.data()]);
    } else if (stored.role > StoredWeight::Role::buffer) {
      forward.weights.push_back(empty_for(stored.tensor, device_, false));
      loads.emplace_back(forward.weights.back(), stored.tensor);
    } else {
      fail(Fault::usage, "{}: it is not the same model as {}, which has no {} {} named {}",
           program.archive().file, program_.archive().file, name(stored.tensor.dtype),
           to_string(stored.tensor.shape), stored.name);
    }
  }
  load_all(loads);
  return forward;
}

std::string Model::summary() const {
  struct Counts {
    std::int64_t parameters = 0;
    std::int64_t trained = 0;
    std::int64_t buffers = 0;
  };
  Named<Counts> modules;
  Counts total;
  std::size_t width = std::string_view("module").size();
  for (const Weight& weight : weights_) {
    if (!weight.is_in_state_dict()) continue;
    const std::string module = printable(weight.names[0].substr(0, weight.names[0].find('.')));
    if (find_named(modules, module) == nullptr) modules.emplace_back(module, Counts());
    width = std::max(width, module.size());
    for (Counts* counts : {find_named(modules, module), &total}) {
      (weight.is_parameter() ? counts->parameters : counts->buffers) += weight.tensor.numel();
      if (weight.tensor.requires_grad()) counts->trained += weight.tensor.numel();
    }
  }
  modules.emplace_back("total", total);
  constexpr std::string_view kRow = "{:<{}}  {:>13}  {:>13}  {:>11}\n";
  std::string text = fmt::format(kRow, "module", width, "parameters", "trained", "buffers");
  for (const auto& [module, counts] : modules) {
    text += fmt::format(kRow, module, width, counts.parameters, counts.trained, counts.buffers);
  }
  return text;
}

}  // namespace ckpt::train
