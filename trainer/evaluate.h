#pragma once

#include <optional>

#include "session.h"

namespace ckpt::train {

/// The figures on the validation set, or nothing if it was asked to stop. Training is not affected.
std::optional<Metrics> evaluate(Session& session);

/// Runs the first batch of it, and drops the result.
void try_evaluation(Session& session);

}  // namespace ckpt::train
