#pragma once

#include "session.h"

namespace ckpt::train {

/// Trains from the session's progress to its last epoch. Returns false if it was asked to stop, and
/// has saved.
bool train(Session& session);

}  // namespace ckpt::train
