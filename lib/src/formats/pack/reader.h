#pragma once

#include "formats/pack/original.h"

namespace ckpt::ckz {

/// `original.bytes`, with errors that name the tensor in which damage lies.
SourcePtr naming_damage(const Original& original);

/// A reader, as those of formats/readers.h. The origin's format is that of the file in the pack.
void read_pack(const SourcePtr& file, Checkpoint& into);

}  // namespace ckpt::ckz
