#pragma once

#include <string>
#include <vector>

#include "run/saved_run.h"

namespace ckpt::train {

/// The key for where the weights first came from: `-t`, `-r` or `program`, a space, and a digest.
constexpr const char* kStartKey = "start";

/// The key for a digest of what the logits stand for.
constexpr const char* kClassesKey = "classes";

/// A key that only one side has is no difference.
bool is_same_run(const Identity& then, const Identity& now);

/// Refuses, naming each key that differs and that no glob of `allowed` matches. Returns a line for
/// each allowed difference.
std::vector<std::string> check_same_run(const SavedRun& run, const Identity& now,
                                        const std::vector<std::string>& allowed);

}  // namespace ckpt::train
