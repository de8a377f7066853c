#pragma once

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

/// Where a Python run stands, in a run with `epoch_steps` steps of `step_samples` in an epoch.
Progress imported_progress(const SavedRun& run, std::int64_t epoch_steps,
                           std::int64_t step_samples);

}  // namespace ckpt::train
