#pragma once

#include <vector>

#include "ckpt/diff.h"

namespace ckpt::cli {

/// A line or a JSON record for each change.
void print_changes(const std::vector<Change>& changes, bool json);

}  // namespace ckpt::cli
