#pragma once

#include "ckpt/edit.h"

namespace ckpt {

/// Throws if replacing the input by its edited self, in its own format, would lose something.
void check_in_place(const Checkpoint& checkpoint, const EditReport& report);

void save_in_place(Checkpoint& checkpoint, EditReport& report, const RunOptions& run);

}  // namespace ckpt
