#pragma once

#include <optional>
#include <string>
#include <vector>

#include "run/saved_run.h"

namespace ckpt::train {

/// Parameters in order, with their shapes.
using Layout = Named<Shape>;

/// Names the parameters of a Python optimizer's state, which knows them only by position. `orders`
/// are the ways to list all parameters, and `groups` those of the config. It refuses unless only
/// one reading fits, since a wrong one would swap moments without a sign.
void name_parameters(SavedRun& run, const std::vector<Layout>& orders,
                     const std::vector<Layout>& groups);

/// How far a Python run has come, in a run with `epoch_steps` steps in an epoch. Nothing if only
/// its `epoch` says, which some loops save as a count and most as the index of the last one.
std::optional<std::int64_t> steps_of_python_run(const SavedRun& run, std::int64_t epoch_steps);

}  // namespace ckpt::train
