#include "tasks/own_losses.h"

#include "core/fail.h"

namespace ckpt::train {

LossTerms terms_of(const Archive& program) {
  LossTerms terms;
  for (const Port& port : program.outputs) {
    // A loss for each sample has one element too, if the example had one sample.
    if (port.example.size() <= 1 && element_count(port.example) == 1U && is_floating(port.dtype) &&
        (port.example.empty() || port.expressions.front().empty())) {
      terms.others.push_back(port.name);
    } else if (port.name == "loss" || port.name == "loss_total") {
      fail(Fault::usage, "{}: its {} is {} {}, and not one real number", program.file, port.name,
           name(port.dtype), to_string(port.example));
    }
  }
  if (terms.others.empty()) {
    fail(Fault::usage, "{}: it returns no scalar loss, nor a dict of them", program.file);
  }
  auto objective = std::ranges::find(terms.others, "loss");
  if (objective == terms.others.end()) objective = std::ranges::find(terms.others, "loss_total");
  if (terms.others.back().find_first_not_of("0123456789") == std::string::npos) {
    // One of a tuple's numbers is often the total of the others.
    if (terms.others.size() > 1) {
      fail(Fault::usage,
           "{}: it returns a tuple of {} scalars; return a dict, with the objective as loss",
           program.file, terms.others.size());
    }
    objective = terms.others.begin();
  }
  if (objective != terms.others.end()) {
    terms.objective = *objective;
    terms.others.erase(objective);
  }
  return terms;
}

Tensors losses_in(const Tensors& outputs, const Archive& program) {
  const LossTerms terms = terms_of(program);
  const auto scalar = [&](const std::string& name) {
    const at::Tensor& output = *find_named(outputs, name);
    const at::Tensor wide = output.element_size() < 4 ? output.to(at::kFloat) : output;
    return wide.dim() == 0 ? wide : wide.squeeze();
  };
  Tensors losses{{"loss", terms.objective ? scalar(*terms.objective) : at::Tensor()}};
  for (const std::string& name : terms.others) {
    losses.emplace_back(name, scalar(name));
    at::Tensor& sum = losses.front().second;
    if (!terms.objective) {
      sum = sum.defined() ? sum.add(losses.back().second) : losses.back().second;
    }
  }
  return losses;
}

}  // namespace ckpt::train
