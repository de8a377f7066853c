#pragma once

#include "session.h"

namespace ckpt::train {

/// Takes some steps, saves nothing, and prints their time by phase and by operator.
void profile(Session& session);

}  // namespace ckpt::train
