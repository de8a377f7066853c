#include <algorithm>

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"
#include "core/fail.h"

namespace ckpt {
namespace {

/// The entries of `from` whose keys begin with `module` and a dot, without that prefix.
std::vector<Object::Entry> entries_below(const Object& from, std::string_view module,
                                         Arena& arena) {
  std::vector<Object::Entry> kept;
  for (const Object::Entry& entry : from.entries) {
    if (!entry.key.is_string()) continue;
    const std::string_view key = entry.key.text();
    if (key.starts_with(module) && key.substr(module.size()).starts_with('.')) {
      kept.push_back({arena.text(key.substr(module.size() + 1)), entry.value});
    }
  }
  return kept;
}

/// The state dict that the submodule `module` would have given, or None.
Value submodule_state(const Object& state_dict, std::string_view module, Arena& arena) {
  std::vector<Object::Entry> entries = entries_below(state_dict, module, arena);
  if (entries.empty()) return {};
  const Value result = arena.ordered_dict();
  result.object()->entries = std::move(entries);
  const Value* metadata = state_dict.attribute("_metadata");
  if (metadata != nullptr && metadata->object() != nullptr) {
    const Value versions = arena.ordered_dict();
    std::vector<Object::Entry>& kept = versions.object()->entries;
    kept = entries_below(*metadata->object(), module, arena);
    if (const Value* own = metadata->object()->find(module)) {
      kept.insert(kept.begin(), {arena.text(""), *own});
    }
    const Value state = arena.object(Object::Form::dict);
    state.object()->entries.push_back({arena.text("_metadata"), versions});
    result.object()->steps.push_back({.value = state});
  }
  return result;
}

std::string top_level_keys(Value root) {
  constexpr std::size_t kShown = 12;
  std::vector<std::string> keys;
  for_each_child(root, [&](Value key, Value&) {
    std::string first = key_text(key);
    first.resize(std::min(first.size(), first.find('.')));
    if (keys.size() <= kShown && std::ranges::find(keys, first) == keys.end())
      keys.push_back(first);
  });
  if (keys.size() > kShown) keys.back() = "...";
  std::string text;
  for (const std::string& key : keys) text.append(text.empty() ? "" : ", ").append(key);
  return text.empty() ? "nothing" : text;
}

}  // namespace

void select(Checkpoint& checkpoint, const std::string& path) {
  if (path.empty() || path == ".") return;
  std::vector<Value> named;
  std::vector<Value> prefixed;
  walk(checkpoint.root(), [&](const Entry& entry) {
    if (entry.path == path) named.push_back(*entry.slot);
    const std::string above = entry.slot == &checkpoint.root() ? "" : entry.path + ".";
    if (!path.starts_with(above)) return Walk::skip;
    if (const Object* object = entry.slot->object()) {
      const Value state = submodule_state(*object, path.substr(above.size()), checkpoint.arena());
      if (state.object() != nullptr) prefixed.push_back(state);
    }
    return Walk::enter;
  });
  const std::vector<Value>& found = named.empty() ? prefixed : named;
  if (found.empty()) {
    fail(Fault::usage, "{}: nothing is at the path {} (the top level has {})", checkpoint.name(),
         path, top_level_keys(checkpoint.root()));
  }
  if (found.size() > 1) {
    fail(Fault::usage, "{}: the path {} is ambiguous: {} values share it", checkpoint.name(), path,
         found.size());
  }
  checkpoint.root() = found.front();
  checkpoint.origin.selection = join_path(checkpoint.origin.selection, path);
}

}  // namespace ckpt
