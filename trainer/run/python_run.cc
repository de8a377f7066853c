#include "run/python_run.h"

#include <map>
#include <set>

#include "ckpt/measure.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

/// Null if it has no state that shows it.
const Shape* shape_of(const SavedParameter& parameter) {
  for (const auto& [slot, tensor] : parameter.state) {
    if (slot != "step") return &tensor.shape;
  }
  return nullptr;
}

bool fits(const SavedGroup& group, const Layout& layout) {
  return std::ranges::equal(group.parameters, layout, [](const auto& parameter, const auto& place) {
    return shape_of(parameter) == nullptr || *shape_of(parameter) == place.second;
  });
}

bool name_by_order(std::vector<SavedGroup>& groups, const std::vector<Layout>& layouts) {
  std::set<const Layout*> taken;
  for (SavedGroup& group : groups) {
    const Layout* match = nullptr;
    for (const Layout& layout : layouts) {
      if (!fits(group, layout)) continue;
      if (match != nullptr && *match != layout) return false;
      match = &layout;
    }
    if (match == nullptr || !taken.insert(match).second) return false;
    for (std::size_t i = 0; i < match->size(); ++i) group.parameters[i].name = (*match)[i].first;
  }
  return true;
}

bool name_by_shape(std::vector<SavedGroup>& groups, const Layout& all) {
  std::multimap<Shape, std::string> names;
  for (const auto& [name, shape] : all) names.emplace(shape, name);
  for (SavedGroup& group : groups) {
    for (SavedParameter& parameter : group.parameters) {
      parameter.name.clear();
      const Shape* shape = shape_of(parameter);
      if (shape == nullptr) continue;
      if (names.count(*shape) != 1) return false;
      parameter.name = names.extract(*shape).mapped();
    }
  }
  return true;
}

std::int64_t most_steps(const SavedRun& run) {
  std::vector<Tensor> counters;
  for (const SavedGroup& group : run.groups) {
    for (const SavedParameter& parameter : group.parameters) {
      if (const Tensor* step = find_named(parameter.state, "step")) counters.push_back(*step);
    }
  }
  double most = -1;
  for (const Statistics& counter : statistics(counters)) most = std::max(most, counter.finite.max);
  return static_cast<std::int64_t>(most);
}

}  // namespace

void name_parameters(SavedRun& run, const std::vector<Layout>& orders,
                     const std::vector<Layout>& groups) {
  const auto has_names = [](const SavedGroup& group) {
    return !group.parameters.back().name.empty();
  };
  if (std::ranges::all_of(run.groups, has_names) ||
      name_by_order(run.groups, run.groups.size() == 1 ? orders : groups) ||
      name_by_shape(run.groups, orders.front())) {
    return;
  }
  throw Error(
      Fault::refused,
      run.file +
          ": its optimizer has no param_names, and the order of its parameters is not certain",
      {"give optimizer.groups and model.freeze as that run had them, or",
       "build its optimizer from named_parameters(), which saves the names, or",
       "start from its weights alone with -t"});
}

std::optional<std::int64_t> steps_of_python_run(const SavedRun& run, std::int64_t epoch_steps) {
  const std::int64_t epoch = run.progress.epoch;
  if (epoch < 0) {
    return run.progress.global_step >= 0 ? run.progress.global_step
                                         : std::max<std::int64_t>(most_steps(run), 0);
  }
  // A scheduler counts epochs or steps. A count is trusted if it agrees with the epoch.
  for (const std::int64_t steps : {run.progress.global_step, most_steps(run),
                                   run.scheduler_count * epoch_steps, run.scheduler_count}) {
    if (steps > 0 && steps >= epoch * epoch_steps && steps <= (epoch + 1) * epoch_steps) {
      return steps;
    }
  }
  return std::nullopt;
}

}  // namespace ckpt::train
