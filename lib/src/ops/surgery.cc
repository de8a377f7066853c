#include "ops/surgery.h"

#include <algorithm>
#include <unordered_map>

#include "core/fail.h"
#include "ops/alias_index.h"

namespace ckpt {
namespace {

Value shallow_copy(Value value, Arena& arena) {
  if (value.object() == nullptr) {
    return value.is(Value::Kind::tuple) ? arena.tuple(value.tuple()) : value;
  }
  return arena.object(*value.object());
}

void copy_containers(Value& slot, Arena& arena, std::unordered_map<const void*, Value>& copies) {
  if (slot.object() == nullptr && slot.tuple().empty()) return;
  const auto [copy, is_new] = copies.try_emplace(slot.identity());
  if (is_new) copy->second = shallow_copy(slot, arena);
  slot = copy->second;
  if (is_new) {
    for_each_reference(slot, [&](Value& child) { copy_containers(child, arena, copies); });
  }
}

/// Copies the containers that lead to `path`, and shows `arrive` the place there.
void copy_way_to(Checkpoint& checkpoint, const std::string& path,
                 const std::function<void(Value&)>& arrive) {
  walk(checkpoint.root(), [&](const Entry& entry) {
    if (entry.slot == &checkpoint.root()) return Walk::enter;
    if (entry.path == path) arrive(*entry.slot);
    if (!path.starts_with(entry.path + ".") || is_module(*entry.slot)) return Walk::skip;
    *entry.slot = shallow_copy(*entry.slot, checkpoint.arena());
    return Walk::enter;
  });
}

/// A recurrent module keeps a list of its weights beside its parameters.
void forget_in_lists(const Object& module, const TensorNode* node) {
  for (const Object::Entry& attribute : module.state().object()->entries) {
    if (attribute.value.object() == nullptr) continue;
    std::ranges::replace_if(
        attribute.value.object()->items, [&](Value item) { return item.tensor() == node; },
        Value());
  }
}

template <typename Element, typename SlotOf>
void erase_slots(std::vector<Element>& elements, const std::unordered_set<const Value*>& slots,
                 SlotOf slot_of) {
  std::vector<Element> kept;
  for (const Element& element : elements) {
    if (!slots.contains(slot_of(element))) kept.push_back(element);
  }
  // In place, so that no later container can come to lie at an address in `slots`.
  elements.assign(kept.begin(), kept.end());
}

}  // namespace

TensorNode dressed_like(const TensorNode& old, TensorNode data) {
  if (data.special) return data;
  const DType dtype = data.tensor.dtype;
  const bool can_have_grad = is_floating(dtype) || is_complex(dtype);
  const bool is_subclass_data = old.special && old.special->layout == Special::Layout::wrapper;
  const bool fits = !is_subclass_data && (can_have_grad || dtype == old.tensor.dtype);
  data.requires_grad = fits && old.requires_grad;
  data.wrappers = fits ? old.wrappers : std::vector<Call>();
  // This wrapper would cast the data back.
  if (dtype != old.tensor.dtype) {
    std::erase_if(data.wrappers, [](const Call& call) {
      return call.function.global()->name.starts_with("_rebuild_device");
    });
  }
  return data;
}

void Succession::replace(const std::vector<Entry>& entries,
                         const std::function<Tensor(const Entry&)>& change) {
  Arena& arena = checkpoint_.arena();
  AliasIndex aliases;
  std::vector<Value> results;
  for (const Entry& entry : entries) {
    const TensorNode& old = *entry.node();
    const std::size_t first = aliases.add(old, results.size());
    if (first < results.size() && entries[first].node() == &old) {
      results.push_back(results[first]);
      continue;
    }
    Tensor data = first < results.size() ? results[first].tensor()->tensor : change(entry);
    if (first == results.size() && data.storage->location != old.tensor.storage->location) {
      data = compacted(data, old.tensor.storage->location);
    }
    results.push_back(arena.tensor(dressed_like(old, {.tensor = std::move(data)})));
  }
  for (std::size_t i = 0; i < entries.size(); ++i)
    successors_.emplace(entries[i].node(), results[i]);
  for (std::size_t i = 0; i < entries.size(); ++i) *entries[i].slot = results[i];
}

void Succession::finish() {
  std::unordered_set<const Value*> named;
  for (const Entry& entry : list_tensors(checkpoint_.root())) {
    if (successors_.contains(entry.node())) named.insert(entry.slot);
  }
  for_each_data_slot(checkpoint_.root(), [&](Value& slot) {
    const auto successor = successors_.find(slot.tensor());
    if (successor != successors_.end() && !named.contains(&slot)) slot = successor->second;
  });
}

void replace_tensors(Checkpoint& checkpoint, const std::vector<Entry>& entries,
                     const std::function<Tensor(const Entry&)>& change) {
  Succession succession(checkpoint);
  succession.replace(entries, change);
  succession.finish();
}

void remove_values(Checkpoint& checkpoint, const std::unordered_set<const Value*>& slots) {
  std::vector<Value*> containers;
  std::unordered_set<const void*> seen;
  walk(checkpoint.root(), [&](const Entry& entry) {
    if (slots.contains(entry.slot) || !is_container(*entry.slot) ||
        !seen.insert(entry.slot->identity()).second) {
      return Walk::skip;
    }
    containers.push_back(entry.slot);
    return Walk::enter;
  });
  // Children first, since closing a gap moves the slots after it.
  for (auto container = containers.rbegin(); container != containers.rend(); ++container) {
    Value& slot = **container;
    bool any = false;
    for_each_child(slot, [&](Value, Value& child) {
      if (!slots.contains(&child)) return;
      if (child.tensor() != nullptr && is_module(slot)) {
        forget_in_lists(*slot.object(), child.tensor());
      }
      child = Value();
      any = true;
    });
    if (!any) continue;
    if (Object* object = slot.object()) {
      erase_slots(object->entries, slots, [](const Object::Entry& entry) { return &entry.value; });
      erase_slots(object->items, slots, [](const Value& item) { return &item; });
    } else {
      std::vector<Value> kept;
      for (const Value& item : slot.tuple()) {
        if (!slots.contains(&item)) kept.push_back(item);
      }
      slot = checkpoint.arena().tuple(kept);
    }
  }
}

void unshare_place(Checkpoint& checkpoint, const std::string& path) {
  copy_way_to(checkpoint, path, [](Value&) {});
}

void unshare_weight_sets(Checkpoint& checkpoint,
                         const std::function<bool(const WeightSet&)>& wants) {
  const std::vector<WeightSet> sets = find_weight_sets(checkpoint.root());
  if (sets.size() < 2) return;
  std::unordered_map<const Value*, const WeightSet*> owners;
  std::unordered_set<const WeightSet*> sharers;
  for (const WeightSet& set : sets) {
    for (const Entry& entry : set.tensors) {
      const WeightSet* owner = owners.try_emplace(entry.slot, &set).first->second;
      if (owner != &set) sharers.insert({owner, &set});
    }
  }
  for (const WeightSet& set : sets) {
    if (!sharers.contains(&set) || set.path.empty() || !wants(set)) continue;
    std::unordered_map<const void*, Value> copies;
    copy_way_to(checkpoint, set.path,
                [&](Value& slot) { copy_containers(slot, checkpoint.arena(), copies); });
  }
}

void check_keeps_rest(const Checkpoint& checkpoint, const std::filesystem::path& output) {
  const Origin& origin = checkpoint.origin;
  const auto is_output = [&](const std::filesystem::path& input) {
    std::error_code ignored;
    return std::filesystem::equivalent(input, output, ignored);
  };
  const bool is_part = !origin.selection.empty() || origin.format == Format::shards ||
                       origin.format == Format::distributed;
  const bool is_whole_folder = origin.selection.empty() && std::filesystem::is_directory(output);
  if (is_part && !is_whole_folder &&
      (is_output(origin.file) || std::ranges::any_of(origin.members, is_output))) {
    fail(Fault::usage, "{}: writing {} over its own file would lose the rest of it",
         output.string(), checkpoint.name());
  }
}

}  // namespace ckpt
