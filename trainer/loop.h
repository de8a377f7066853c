#pragma once

#include <optional>

#include "session.h"

namespace ckpt::train {

/// Trains from the session's progress to its last epoch. Returns false if it was asked to stop, and
/// has saved.
bool train(Session& session);

/// The figures on the validation set, or nothing if it was asked to stop. Training is not affected.
std::optional<Metrics> evaluate(Session& session);

}  // namespace ckpt::train
