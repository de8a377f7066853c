#pragma once

#include "session.h"

namespace ckpt::train {

/// Fills the model and the optimizer on every rank: from `-r`, from a run in the output folder,
/// from
/// `-t` or from the program. Only rank 0 reads those files.
void start(Session& session);

}  // namespace ckpt::train
