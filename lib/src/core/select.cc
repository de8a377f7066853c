#include <algorithm>
#include <utility>

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"
#include "core/fail.h"
#include "core/state_dict.h"

namespace ckpt {
namespace {

using Entries = std::vector<Object::Entry>;

/// What `key` says after `module` and a dot. A module's own entry in `_metadata` has no dot.
std::optional<std::string_view> key_below(Value key, std::string_view module) {
  if (!key.is_string() || !key.text().starts_with(module)) return std::nullopt;
  const std::string_view rest = key.text().substr(module.size());
  if (rest.empty()) return rest;
  return rest.starts_with('.') ? std::optional(rest.substr(1)) : std::nullopt;
}

Entries entries_below(const Object& from, std::string_view module, Arena& arena) {
  Entries kept;
  for (const Object::Entry& entry : from.entries) {
    if (const auto key = key_below(entry.key, module)) {
      kept.push_back({arena.text(*key), entry.value});
    }
  }
  return kept;
}

/// `all` with `below` in place of what it has below `module`.
Entries with_entries_below(Entries all, std::string_view module, const Entries& below,
                           Arena& arena) {
  const auto is_below = [&](const Object::Entry& entry) {
    return key_below(entry.key, module).has_value();
  };
  auto position = std::ranges::find_if(all, is_below) - all.begin();
  std::erase_if(all, is_below);
  Entries prefixed;
  for (const Object::Entry& entry : below) {
    prefixed.push_back({arena.text(join_path(module, key_text(entry.key))), entry.value});
  }
  all.insert(all.begin() + position, prefixed.begin(), prefixed.end());
  return all;
}

/// The value in `slot`, or the part of that state dict that belongs to `module`.
struct Place {
  Value* slot;
  std::string module;

  Value get(Arena& arena) const {
    if (module.empty()) return *slot;
    const Value state = arena.ordered_dict();
    state.object()->entries = entries_below(*slot->object(), module, arena);
    if (const Object* metadata = metadata_of(*slot)) {
      set_metadata(*state.object(), entries_below(*metadata, module, arena), arena);
    }
    return state;
  }

  void put(Value value, Arena& arena) const {
    if (module.empty()) {
      *slot = value;
      return;
    }
    if (value.object() == nullptr) {
      fail(Fault::usage, "only a dict can take the place of the keys {}.*", module);
    }
    Object& whole = *slot->object();
    whole.entries = with_entries_below(whole.entries, module, value.object()->entries, arena);
    if (const Object* metadata = metadata_of(*slot)) {
      const Object* part = metadata_of(value);
      set_metadata(whole,
                   with_entries_below(metadata->entries, module,
                                      part != nullptr ? part->entries : Entries(), arena),
                   arena);
    }
  }
};

std::string top_level_keys(Value root) {
  constexpr std::size_t kShown = 12;
  std::vector<std::string> keys;
  for_each_child(root, [&](Value key, Value&) {
    std::string first = key_text(key);
    first.resize(std::min(first.size(), first.find('.')));
    if (keys.size() <= kShown && std::ranges::find(keys, first) == keys.end()) {
      keys.push_back(first);
    }
  });
  if (keys.size() > kShown) keys.back() = "...";
  std::string text;
  for (const std::string& key : keys) text.append(text.empty() ? "" : ", ").append(key);
  return text.empty() ? "nothing" : text;
}

Place locate(const Checkpoint& checkpoint, const std::string& path) {
  if (path.empty() || path == ".") return {&checkpoint.root()};
  std::vector<Place> named;
  std::vector<Place> prefixed;
  walk(checkpoint.root(), [&](const Entry& entry) {
    if (entry.path == path) named.push_back({entry.slot});
    const std::string above = entry.slot == &checkpoint.root() ? "" : entry.path + ".";
    if (!path.starts_with(above)) return Walk::skip;
    const std::string module = path.substr(above.size());
    const Object* object = entry.slot->object();
    if (object != nullptr && std::ranges::any_of(object->entries, [&](const Object::Entry& child) {
          return key_below(child.key, module).has_value();
        })) {
      prefixed.push_back({entry.slot, module});
    }
    return Walk::enter;
  });
  const std::vector<Place>& found = named.empty() ? prefixed : named;
  if (found.empty()) {
    fail(Fault::usage, "{}: nothing is at the path {} (the top level has {})", checkpoint.name(),
         path, top_level_keys(checkpoint.root()));
  }
  if (found.size() > 1) {
    fail(Fault::usage, "{}: the path {} is ambiguous: {} values share it", checkpoint.name(), path,
         found.size());
  }
  return found.front();
}

void narrow(Checkpoint& checkpoint, const Place& place, const std::string& path) {
  checkpoint.root() = place.get(checkpoint.arena());
  checkpoint.origin.selection = join_path(checkpoint.origin.selection, path);
}

}  // namespace

void select(Checkpoint& checkpoint, const std::string& path) {
  narrow(checkpoint, locate(checkpoint, path), path);
}

void within(Checkpoint& checkpoint, const std::string& path, const std::function<void()>& job) {
  const Place place = locate(checkpoint, path);
  const Value whole = checkpoint.root();
  const std::string selection = checkpoint.origin.selection;
  narrow(checkpoint, place, path);
  job();
  checkpoint.origin.selection = selection;
  place.put(std::exchange(checkpoint.root(), whole), checkpoint.arena());
}

}  // namespace ckpt
