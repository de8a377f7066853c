#include "tasks/task.h"

#include <ATen/ops/stack.h>

namespace ckpt::train {

at::Tensor stacked(const Tensors& scalars, at::ScalarType dtype) {
  std::vector<at::Tensor> values;
  for (const auto& [name, scalar] : scalars) values.push_back(scalar.detach().to(dtype));
  return at::stack(values);
}

Metrics metrics_of(const std::vector<std::string>& names, const at::Tensor& values) {
  Metrics metrics;
  for (const std::string& name : names) {
    metrics.emplace_back(name, values.const_data_ptr<double>()[metrics.size()]);
  }
  return metrics;
}

void Averages::count(const Tensors& means, std::int64_t samples) {
  const at::Tensor sums = stacked(means, at::kDouble).mul(samples);
  if (samples_ == 0) names_ = names_of(means);
  sums_ = samples_ == 0 ? sums : sums_.add(sums);
  samples_ += samples;
}

Metrics Averages::finish(Group& group, Reporter&) {
  const Metrics own = samples_ == 0 ? Metrics() : metrics_of(names_, sums_.cpu());
  std::vector<Metrics> all =
      summed(group.all_gather(serialized({own, {{"samples", static_cast<double>(samples_)}}})));
  for (auto& [name, sum] : all[0]) sum /= all[1][0].second;
  return all[0];
}

}  // namespace ckpt::train
