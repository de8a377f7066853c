#pragma once

#include <cstdint>
#include <string>

#include "metrics.h"

/// The records of a TensorBoard event file.
namespace ckpt::train {

/// What a file begins with. It voids the events of earlier files from `first_step` on, which a
/// resumed run writes again.
std::string opening_events(std::int64_t first_step);

std::string scalar_event(std::int64_t step, const Metrics& scalars);

}  // namespace ckpt::train
