#pragma once

#include "session.h"

/// A run's state, between its tensors and its checkpoints.
namespace ckpt::train {

struct Snapshot {
  SavedRun run;
  /// What would show that training has diverged: a parameter or a moment that is not finite, or a
  /// buffer that is NaN.
  NamedTensors trained;
  NamedTensors buffers;
};

/// Every rank calls it. Rank 0 gets copies of all that training changes.
Snapshot take_snapshot(Session& session);

/// Loads all but the random states, on this rank alone.
void restore(Session& session, SavedRun& run);

/// Gives every rank rank 0's state, and its own among `random_states`, if there are enough.
void share_state(Session& session, const std::vector<std::string>& random_states, bool is_resumed);

}  // namespace ckpt::train
