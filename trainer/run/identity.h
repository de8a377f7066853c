#pragma once

#include <string>
#include <vector>

#include "run/saved_run.h"

namespace ckpt::train {

/// The key for where the weights first came from: `-t`, `-r` or `program`, a space, and a digest.
constexpr const char* kStartKey = "start";

/// Refuses, naming each key that differs and that no glob of `allowed` matches. Returns the rest of
/// those that differ. A key that only one side has is no difference.
std::vector<std::string> check_same_run(const SavedRun& run, const Identity& now,
                                        const std::vector<std::string>& allowed);

}  // namespace ckpt::train
