#pragma once

#include <string>
#include <string_view>

#include "ckpt/checkpoint.h"

namespace ckpt::fuzz {

/// A path in a folder that lasts as long as the process.
std::string scratch_path(const std::string& name);
/// Writes a file there, and returns its path.
std::string scratch_file(const std::string& name, std::string_view bytes);

/// Throws `std::logic_error`, which no target catches.
void require(bool holds, std::string_view promise);

/// Runs `job`. Returns false if it refuses in the one proper way, by an `Error`.
bool succeeds(const std::function<void()>& job);

/// Does what the tools do with a checkpoint: lists, reads, saves, compares and converts it.
void exercise(Checkpoint& checkpoint);
/// The same from the start, with `verify` too.
void exercise(const std::string& path);

}  // namespace ckpt::fuzz
