#include "ckpt/tree.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <unordered_set>

#include "ckpt/limits.h"
#include "core/fail.h"

namespace ckpt {
namespace {

using Visit = std::function<void(Value, Value&)>;

bool is_named(const Object& object, std::string_view name) {
  const Global* global = object.callable.global();
  return global != nullptr && global->name == name;
}

Object* attribute_object(const Object& object, std::string_view name) {
  const Value* attribute = object.attribute(name);
  return attribute != nullptr ? attribute->object() : nullptr;
}

/// Some containers get their contents as an argument: this is that argument, or else `value`.
Value contents(Value value) {
  const Object* object = value.object();
  if (object == nullptr || !object->entries.empty() || !object->items.empty()) return value;
  const std::span<Value> arguments = object->arguments.tuple();
  const bool is_named_tuple =
      object->form == Object::Form::instance && !arguments.empty() && object->steps.empty();
  if (is_named_tuple) return object->arguments;
  if (is_named(*object, "Counter") && arguments.size() == 1) return arguments[0];
  // Protocol 1 spells any subclass of dict, list or tuple this way.
  if (is_named(*object, "_reconstructor") && arguments.size() == 3 && arguments[2].is_compound()) {
    return arguments[2];
  }
  return value;
}

void for_each_module_child(const Object& module, const Visit& visit) {
  std::unordered_set<std::string_view> transient;
  if (const Object* names = attribute_object(module, "_non_persistent_buffers_set")) {
    for (const Value& name : names->items) {
      if (name.is_string()) transient.insert(name.text());
    }
  }
  for (const std::string_view group : {"_parameters", "_buffers", "_modules"}) {
    for (Object::Entry& entry : attribute_object(module, group)->entries) {
      const bool is_saved =
          group != "_buffers" || !entry.key.is_string() || !transient.contains(entry.key.text());
      if (is_saved && !entry.value.is(Value::Kind::none)) visit(entry.key, entry.value);
    }
  }
  // A quantized layer packs its weights into one of these.
  for (Object::Entry& entry : module.state().object()->entries) {
    const Object* attribute = entry.value.object();
    if (attribute != nullptr && is_named(*attribute, "ScriptObject")) visit(entry.key, entry.value);
  }
}

class Walker {
 public:
  explicit Walker(const std::function<Walk(const Entry&)>& visit) : visit_(visit) {}

  void step(Value& slot) {
    const bool container = is_container(slot);
    const void* identity = container ? slot.identity() : nullptr;
    if (identity != nullptr && ancestors_.contains(identity)) return;
    here_.slot = &slot;
    if (visit_(here_) == Walk::skip || identity == nullptr) return;
    if (ancestors_.size() >= limits::kNesting) {
      fail(Fault::unsupported, "values are nested more than {} deep", limits::kNesting);
    }
    const bool is_root = ancestors_.empty();
    const std::size_t length = here_.path.size();
    const std::uint64_t route = here_.route;
    ancestors_.insert(identity);
    for_each_child(slot, [&](Value key, Value& child) {
      here_.path.resize(length);
      if (!is_root) here_.path += '.';
      if (key.is_string()) {
        here_.path += key.text();
      } else {
        here_.path += key_text(key);
      }
      constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15;
      here_.route = (route ^ (here_.path.size() * 2 + (key.is_string() ? 1 : 0))) * kMixer;
      step(child);
    });
    ancestors_.erase(identity);
  }

 private:
  const std::function<Walk(const Entry&)>& visit_;
  Entry here_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::unordered_set<const void*> ancestors_ = decltype(ancestors_)(&memory_);
};

std::vector<Entry> list_where(Value& root, bool (*is_wanted)(Value)) {
  std::vector<Entry> entries;
  walk(root, [&](const Entry& entry) {
    if (!is_wanted(*entry.slot)) return Walk::enter;
    entries.push_back(entry);
    if (entry.slot == &root) entries.back().path = '.';
    return Walk::skip;
  });
  return entries;
}

bool is_leaf(Value value) {
  if (!is_container(value)) return true;
  if (is_module(value)) return false;
  const Value inner = contents(value);
  const Object* object = inner.object();
  if (object != nullptr && !object->entries.empty()) return false;
  const std::span<const Value> items =
      object != nullptr ? std::span<const Value>(object->items) : inner.tuple();
  return std::ranges::none_of(items, &Value::is_compound);
}

}  // namespace

bool is_module(Value value) {
  const Object* object = value.object();
  return object != nullptr && attribute_object(*object, "_modules") != nullptr &&
         attribute_object(*object, "_parameters") != nullptr &&
         attribute_object(*object, "_buffers") != nullptr;
}

bool is_container(Value value) {
  const Value inner = contents(value);
  const Object* object = inner.object();
  if (object == nullptr) return inner.is(Value::Kind::tuple);
  switch (object->form) {
    case Object::Form::list:
    case Object::Form::dict: return true;
    case Object::Form::set:
    case Object::Form::frozenset: return false;
    default:
      return !object->entries.empty() || (!object->items.empty() && !is_named(*object, "deque")) ||
             is_named(*object, "OrderedDict") || is_module(value);
  }
}

void for_each_child(Value container, const Visit& visit) {
  const Value inner = contents(container);
  Object* object = inner.object();
  if (object != nullptr && object->entries.empty() && is_module(inner)) {
    for_each_module_child(*object, visit);
    return;
  }
  std::int64_t index = 0;
  for (Value& item : object != nullptr ? std::span(object->items) : inner.tuple()) {
    visit(Value(index++), item);
  }
  if (object == nullptr) return;
  for (Object::Entry& entry : object->entries) visit(entry.key, entry.value);
}

std::string key_text(Value key) {
  if (key.is(Value::Kind::integer)) return fmt::format_int(key.integer()).str();
  constexpr std::size_t kLongestKey = 4096;
  return key.is_string() ? std::string(key.text()) : repr(key, kLongestKey);
}

std::string join_path(std::string_view parent, std::string_view child) {
  std::string path(parent);
  if (!parent.empty() && !child.empty()) path += '.';
  return path.append(child);
}

void walk(Value& root, const std::function<Walk(const Entry&)>& visit) { Walker(visit).step(root); }

std::vector<Entry> list_tensors(Value& root) {
  return list_where(root, [](Value value) { return value.tensor() != nullptr; });
}

std::vector<Entry> list_values(Value& root) { return list_where(root, is_leaf); }

std::vector<Entry> hidden_tensors(const std::vector<Entry>& values) {
  std::vector<const Entry*> holders;
  for (const Entry& entry : values) {
    if (entry.node() == nullptr && entry.slot->is_compound()) holders.push_back(&entry);
  }
  std::ranges::stable_sort(holders, {}, &Entry::path);
  // One walk for all, so that what they share is entered once.
  Object all{.form = Object::Form::list};
  for (const Entry* holder : holders) all.items.push_back(*holder->slot);
  Value root(&all);
  std::vector<Entry> hidden;
  std::size_t entered = 0;
  for_each_slot(root, [&](Value& slot) {
    const bool is_holder = entered < holders.size() && &slot == &all.items[entered];
    if (is_holder) ++entered;
    if (slot.tensor() == nullptr && slot.storage() == nullptr) return;
    hidden.push_back(
        {holders[entered - 1]->path, 0, is_holder ? holders[entered - 1]->slot : &slot});
  });
  return hidden;
}

bool glob_matches(const std::string& glob, const std::string& text) {
  return glob == text || fnmatch(glob.c_str(), text.c_str(), FNM_EXTMATCH) == 0;
}

}  // namespace ckpt
