#include "ops/editor.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ckpt/listing.h"
#include "core/fail.h"
#include "core/state_dict.h"
#include "ops/alias_index.h"
#include "ops/keys.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

std::string_view module_of(std::string_view key) {
  return key.substr(0, key.rfind('.') == std::string_view::npos ? 0 : key.rfind('.'));
}

/// Every module that has one of `keys` in it or below it.
template <typename Elements, typename KeyOf>
std::unordered_set<std::string> modules_with(const Elements& elements, KeyOf key_of) {
  std::unordered_set<std::string> modules;
  for (const auto& element : elements) {
    std::string_view module = std::invoke(key_of, element);
    do {
      module = module_of(module);
    } while (modules.emplace(module).second && !module.empty());
  }
  return modules;
}

/// Containers too, but the root only if it is none.
std::vector<Entry> all_values(Value& root) {
  if (!is_container(root)) return list_values(root);
  std::vector<Entry> all;
  walk(root, [&](const Entry& entry) {
    if (entry.slot != &root) all.push_back(entry);
    return Walk::enter;
  });
  return all;
}

/// A flat state dict's entries are its own. Nested dicts and modules are flattened.
std::vector<Keyed> entries_of(const WeightSet& set) {
  std::unordered_set<const Value*> weights;
  std::unordered_set<std::string_view> parts;
  for (const Entry& entry : set.tensors) {
    weights.insert(entry.slot);
    parts.insert(std::string_view(entry.path).substr(0, entry.path.find('.') + 1));
  }
  std::vector<Keyed> entries;
  for_each_child(*set.slot, [&](Value key_value, Value& child) {
    const std::string key = key_text(key_value);
    const std::string_view part = std::string_view(key).substr(0, key.find('.') + 1);
    if (weights.contains(&child) || key.ends_with("_extra_state") ||
        (!part.empty() && parts.contains(part))) {
      return entries.push_back({key, child, key});
    }
    const std::vector<Entry> leaves = list_values(child);
    if (!is_module(child) && std::ranges::none_of(leaves, [&](const Entry& leaf) {
          return weights.contains(leaf.slot);
        })) {
      return entries.push_back({key, child, key, false, key_value});
    }
    for (const Entry& leaf : leaves) {
      entries.push_back({join_path(key, leaf.path), *leaf.slot, join_path(key, leaf.path)});
    }
  });
  return entries;
}

std::vector<Object::Entry> renamed_metadata(const Object& metadata, const WeightSet& set,
                                            const std::vector<Keyed>& entries,
                                            const Renamer& rename, Arena& arena) {
  const auto had_weights = modules_with(set.tensors, &Entry::path);
  const auto has_weights = modules_with(entries, &Keyed::key);
  std::unordered_map<std::string_view, std::set<std::string_view>> successors;
  for (const Keyed& entry : entries) {
    successors[module_of(entry.old_key)].insert(module_of(entry.key));
  }

  std::vector<Object::Entry> result;
  std::unordered_map<std::string, std::size_t> position;
  for (const Object::Entry& entry : metadata.entries) {
    const std::string module = key_text(entry.key);
    const std::string prefix = rename(module.empty() ? "" : module + ".");
    const std::string by_prefix(module_of(prefix));
    std::set<std::string_view> names = successors[module];
    if (has_weights.contains(by_prefix) || !had_weights.contains(module)) names.insert(by_prefix);
    successors.erase(module);
    for (const std::string_view name : names) {
      // Where a wrapper and what it wraps come to share a name, the inner one is meant.
      const auto [at, is_new] = position.try_emplace(std::string(name), result.size());
      if (is_new) result.push_back({arena.text(name), entry.value});
      if (name != module) result[at->second].value = entry.value;
    }
  }
  return result;
}

}  // namespace

void Editor::separate(const std::string& glob) {
  const auto bystanders = [&] {
    const std::vector<Entry> all = all_values(checkpoint.root());
    const std::vector<Entry> named = matching(checkpoint, all, {glob});
    std::unordered_map<const Value*, const Entry*> by_slot;
    std::unordered_set<std::string_view> paths;
    for (const Entry& entry : named) {
      by_slot.emplace(entry.slot, &entry);
      paths.insert(entry.path);
    }
    std::vector<std::pair<std::string, std::string>> pairs;
    for (const Entry& entry : all) {
      if (by_slot.contains(entry.slot) && !paths.contains(entry.path)) {
        pairs.emplace_back(by_slot[entry.slot]->path, entry.path);
      }
    }
    return pairs;
  };
  const auto shared = bystanders();
  if (shared.empty()) return;
  for (const auto& [named, other] : shared) unshare_place(checkpoint, other);
  for (const auto& [named, other] : bystanders()) {
    report.warnings.push_back(
        fmt::format("{} changes too: it is {} under another name", other, named));
  }
}

std::vector<Entry> Editor::values_matching(const std::string& glob) {
  separate(glob);
  std::vector<Entry> all = all_values(checkpoint.root());
  if (const auto sharers = std::ranges::count(all, glob, &Entry::path); sharers > 1) {
    fail(Fault::usage, "the path is ambiguous: {} values share it", sharers);
  }
  std::vector<Entry> outermost;
  for (Entry& entry : matching(checkpoint, std::move(all), {glob})) {
    const bool is_within = !outermost.empty() && is_container(*outermost.back().slot) &&
                           entry.path.starts_with(outermost.back().path + ".");
    if (!is_within) outermost.push_back(std::move(entry));
  }
  if (outermost.empty()) fail(Fault::usage, "it matches nothing");
  return outermost;
}

void Editor::change_tensors(
    const std::string& glob,
    const std::function<Tensor(const Tensor&, const std::string&)>& change) {
  separate(glob);
  const std::vector<Entry> all = list_tensors(checkpoint.root());
  if (std::ranges::count(all, glob, &Entry::path) > 1) {
    fail(Fault::usage, "the path is ambiguous: several tensors share it");
  }
  const std::vector<Entry> chosen = matching(checkpoint, all, {glob});
  if (chosen.empty()) fail(Fault::usage, "it matches no tensor");
  AliasIndex aliases;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const TensorNode& node = *chosen[i].node();
    if (node.special) {
      fail(Fault::unsupported, "{} is a {} tensor", chosen[i].path, name(node.special->layout));
    }
    aliases.add(node, i);
  }
  note_moved(chosen);
  replace_tensors(checkpoint, chosen,
                  [&](const Entry& entry) { return change(entry.node()->tensor, entry.path); });
  for (const Entry& entry : all) {
    if (const std::size_t* former = aliases.find(*entry.node())) {
      report.warnings.push_back(fmt::format("{} stays as it is, and is no longer tied to {}",
                                            entry.path, chosen[*former].path));
    }
  }
}

bool Editor::change_keys(const std::function<bool(const WeightSet&, std::vector<Keyed>&)>& change,
                         const Renamer& rename) {
  bool any = false;
  std::vector<WeightSet> sets = find_weight_sets(checkpoint.root());
  // A set that holds another comes first, and storing it moves the other's slot.
  for (auto set = sets.rbegin(); set != sets.rend(); ++set) {
    std::vector<Keyed> entries = entries_of(*set);
    if (!change(*set, entries)) continue;
    store(*set, entries, rename);
    any = true;
  }
  renamed_weights |= any;
  return any;
}

void Editor::store(const WeightSet& set, const std::vector<Keyed>& entries, const Renamer& rename) {
  Arena& arena = checkpoint.arena();
  std::unordered_map<std::string_view, const Keyed*> seen(entries.size());
  std::vector<Object::Entry> stored;
  for (const Keyed& entry : entries) {
    if (entry.key.empty()) fail(Fault::usage, "the key {} would be empty", entry.old_key);
    if (const auto [other, is_new] = seen.try_emplace(entry.key, &entry); !is_new) {
      fail(Fault::usage, "the keys {} and {} collide: both become {}", other->second->old_key,
           entry.old_key, entry.key);
    }
    stored.push_back({entry.stored_key ? *entry.stored_key : arena.text(entry.key), entry.value});
  }
  if (is_module(*set.slot)) {
    report.flattened_module = true;
    report.warnings.push_back(fmt::format(
        "the pickled module at {} became its state dict, since a module's names cannot change",
        set.path.empty() ? "the top level" : set.path));
  }
  if (set.slot->object() == nullptr || set.slot->object()->entries.empty()) {
    *set.slot = arena.ordered_dict();
  }
  Object& state_dict = *set.slot->object();
  if (const Object* metadata = metadata_of(*set.slot)) {
    set_metadata(state_dict, renamed_metadata(*metadata, set, entries, rename, arena), arena);
  }
  state_dict.entries = std::move(stored);
}

bool Editor::rename_keys(const Renamer& rename) {
  const auto change = [&](const WeightSet&, std::vector<Keyed>& entries) {
    for (Keyed& entry : entries) {
      if (entry.is_weight) entry.key = rename(entry.key);
    }
    return std::ranges::any_of(entries,
                               [](const Keyed& entry) { return entry.key != entry.old_key; });
  };
  return change_keys(change, rename);
}

void Editor::remove(const std::vector<Entry>& entries) {
  std::unordered_set<const Value*> slots;
  for (const Entry& entry : entries) slots.insert(entry.slot);
  for (const WeightSet& set : find_weight_sets(checkpoint.root())) {
    std::vector<Entry> staying = set.tensors;
    if (std::erase_if(staying, [&](const Entry& entry) { return slots.contains(entry.slot); }) ==
        0) {
      continue;
    }
    note_moved(set);
    if (const Object* metadata = metadata_of(*set.slot)) {
      const auto had_weights = modules_with(set.tensors, &Entry::path);
      const auto has_weights = modules_with(staying, &Entry::path);
      std::vector<Object::Entry> modules = metadata->entries;
      std::erase_if(modules, [&](const Object::Entry& module) {
        return had_weights.contains(key_text(module.key)) &&
               !has_weights.contains(key_text(module.key));
      });
      set_metadata(*set.slot->object(), std::move(modules), checkpoint.arena());
    }
  }
  remove_values(checkpoint, slots);
}

void Editor::note_moved(const WeightSet& set) {
  moved_weights |= !keys::names_ema(join_path(checkpoint.origin.selection, set.path));
}

void Editor::note_moved(const std::vector<Entry>& entries) {
  std::unordered_set<const Value*> slots;
  for (const Entry& entry : entries) slots.insert(entry.slot);
  for (const WeightSet& set : find_weight_sets(checkpoint.root())) {
    if (std::ranges::any_of(set.tensors,
                            [&](const Entry& entry) { return slots.contains(entry.slot); })) {
      note_moved(set);
    }
  }
}

namespace edits {

std::int64_t integer(std::string_view text, std::int64_t least) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(Fault::usage, "'{}' is not a whole number", text);
  }
  if (value < least) fail(Fault::usage, "{} is less than {}", value, least);
  return value;
}

std::size_t dimension(std::string_view text, const Tensor& tensor, const std::string& path) {
  const std::int64_t dim = integer(text);
  const auto dims = std::ssize(tensor.shape);
  if (dim >= dims || dim < -dims) {
    fail(Fault::usage, "dimension {} is out of range for {}, which is {}", dim, path,
         to_string(tensor.shape));
  }
  return dim < 0 ? dim + dims : dim;
}

std::vector<std::string> split_at(char separator, std::string_view text) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) parts.emplace_back();
    if (c != separator && (c != ' ' || !parts.back().empty())) parts.back() += c;
  }
  for (std::string& part : parts) part.erase(part.find_last_not_of(' ') + 1);
  return parts;
}

}  // namespace edits
}  // namespace ckpt
