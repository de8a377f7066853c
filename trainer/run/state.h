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

/// Every rank calls it, and rank 0 gets the tensors: copies of those that change, if training
/// `goes_on` or they are on a GPU.
Snapshot take_snapshot(Session& session, bool goes_on);

/// Loads all but the random states, on this rank alone.
void restore(Session& session, SavedRun& run);

/// Gives every rank rank 0's state, and its own among `random_states`, if there are enough.
void share_state(Session& session, const std::vector<std::string>& random_states, bool is_resumed);

}  // namespace ckpt::train
