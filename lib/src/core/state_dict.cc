#include "core/state_dict.h"

#include <algorithm>

namespace ckpt {

Object* metadata_of(Value state_dict) {
  const Value* metadata =
      state_dict.object() != nullptr ? state_dict.object()->attribute("_metadata") : nullptr;
  return metadata != nullptr ? metadata->object() : nullptr;
}

void set_metadata(Object& state_dict, std::vector<Object::Entry> modules, Arena& arena) {
  const Value metadata = arena.ordered_dict();
  metadata.object()->entries = std::move(modules);
  const Value state = arena.object(Object::Form::dict);
  if (const Object* old = state_dict.state().object()) state.object()->entries = old->entries;
  std::erase_if(state.object()->entries,
                [](const Object::Entry& entry) { return entry.key.equals("_metadata"); });
  state.object()->add(arena, "_metadata", metadata);
  state_dict.steps = {{.value = state}};
}

}  // namespace ckpt
