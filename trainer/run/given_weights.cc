#include "run/given_weights.h"

#include "ckpt/text.h"
#include "ckpt/weights.h"
#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt::train {
namespace {

constexpr std::size_t kMostListed = 20;

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.is_alias_of(b) ||
         fingerprint(NamedTensors{{"", a}}) == fingerprint(NamedTensors{{"", b}});
}

[[noreturn]] void refuse(const std::string& source, std::vector<std::string> problems,
                         const Coverage& coverage) {
  const std::size_t count = problems.size();
  if (count > kMostListed) {
    problems.resize(kMostListed);
    problems.push_back(fmt::format("and {} more", count - kMostListed));
  }
  if (!coverage.unused.empty()) {
    problems.push_back(
        fmt::format("the model has no place for {}, such as {}; ckpt-edit renames keys",
                    counted(coverage.unused.size(), "tensor"), coverage.unused.front()));
  }
  problems.emplace_back("under -t, model.reinit names the tensors that are to start afresh");
  throw Error(Fault::refused,
              fmt::format("{}: it does not fit the model in {}", source, counted(count, "tensor")),
              problems);
}

}  // namespace

Coverage cover(const Model& model, const NamedTensors& given, const std::string& source,
               const std::vector<std::string>& reinit) {
  std::unordered_map<std::string_view, const Tensor*> left;
  for (const auto& [key, tensor] : given) left[key] = &tensor;
  Coverage coverage;
  std::vector<std::string> problems;
  for (const Weight& weight : model.weights()) {
    const Tensor*& found = coverage.sources.emplace_back();
    if (!weight.is_in_state_dict()) continue;
    const bool is_afresh = weight.matches(reinit);
    const std::string& first = weight.names.front();
    // Of tied weights, safetensors files often have only one.
    for (const std::string& name : weight.names) {
      const auto entry = left.extract(normalized_key(name));
      if (entry.empty() || is_afresh) continue;
      if (found != nullptr && !are_equal(*found, *entry.mapped())) {
        problems.push_back(fmt::format("untied: {} differs from {}", name, first));
      }
      found = entry.mapped();
    }
    if (is_afresh) {
      ++coverage.afresh;
    } else if (found == nullptr) {
      if (!keys::is_batch_counter(first)) problems.push_back("missing: " + first);
    } else if (found->shape != weight.stored->tensor.shape) {
      problems.push_back(fmt::format("misshapen: {} is {}, but the model has {}", first,
                                     to_string(found->shape),
                                     to_string(weight.stored->tensor.shape)));
    } else if (weight.tensor.requires_grad() && !is_floating(found->dtype)) {
      problems.push_back(fmt::format("not real numbers: {} is {}", first, name(found->dtype)));
    } else {
      coverage.taken.emplace_back(first, *found);
    }
  }
  for (const auto& [key, tensor] : given) {
    if (left.contains(key) && !keys::is_batch_counter(key)) coverage.unused.push_back(key);
  }
  if (!problems.empty()) refuse(source, std::move(problems), coverage);
  return coverage;
}

void load_model(const Model& model, const Coverage& coverage) {
  Loads loads;
  for (std::size_t i = 0; i < model.weights().size(); ++i) {
    const Weight& weight = model.weights()[i];
    const Tensor* source = coverage.sources.empty() ? nullptr : coverage.sources[i];
    if (weight.is_in_state_dict()) {
      loads.emplace_back(weight.tensor, source != nullptr ? *source : weight.stored->tensor);
    }
  }
  load_all(loads);
}

}  // namespace ckpt::train
