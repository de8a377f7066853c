#pragma once

#include <vector>

#include "ckpt/value.h"

/// The `_metadata` of a state dict: a map from module paths to what loaders need to know of them.
namespace ckpt {

/// Null if it has none.
Object* metadata_of(Value state_dict);

/// Gives a state dict a new one, and leaves alone the old, which others may share.
void set_metadata(Object& state_dict, std::vector<Object::Entry> modules, Arena& arena);

}  // namespace ckpt
