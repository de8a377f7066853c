#include "ckpt/value.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ckpt/limits.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt {

std::string Global::qualified() const {
  if (module == "__builtin__") {
    if (name == "xrange") return "builtins.range";
    if (name == "unicode") return "builtins.str";
    if (name == "long") return "builtins.int";
    return std::string("builtins.").append(name);
  }
  return std::string(module == "copy_reg" ? "copyreg" : module).append(".").append(name);
}

const void* Value::identity() const {
  switch (kind_) {
    case Kind::big_integer:
    case Kind::string:
    case Kind::py2_string:
    case Kind::bytes: return text_;
    case Kind::tuple: return items_;
    case Kind::global: return global_;
    case Kind::object: return object_;
    case Kind::storage: return storage_->get();
    case Kind::tensor: return tensor_;
    default: return nullptr;
  }
}

std::string Object::class_name() const {
  switch (form) {
    case Form::list: return "list";
    case Form::dict: return "dict";
    case Form::set: return "set";
    case Form::frozenset: return "frozenset";
    default: return callable.global() != nullptr ? callable.global()->qualified() : "object";
  }
}

Value Object::state() const {
  const auto step = std::ranges::find(steps, true, &Step::is_state);
  return step == steps.end() ? Value() : step->value;
}

Value* Object::find(std::string_view key) {
  const auto entry =
      std::ranges::find_if(entries, [&](const Entry& e) { return e.key.equals(key); });
  return entry == entries.end() ? nullptr : &entry->value;
}

void Object::add(Arena& arena, std::string_view key, Value value) {
  entries.push_back({arena.text(key), value});
}

Value* Object::attribute(std::string_view name) const {
  Object* attributes = state().object();
  return attributes != nullptr ? attributes->find(name) : nullptr;
}

std::string_view name(Special::Layout layout) {
  constexpr std::array kNames{"quantized", "sparse", "nested", "meta", "wrapper subclass"};
  return kNames.at(static_cast<std::size_t>(layout));
}

Value Arena::text(std::string_view text, Value::Kind kind) {
  return this->text(text.size(), kind,
                    [&](Buffer out) { std::ranges::copy(bytes_of(text), out.begin()); });
}

Value Arena::text(std::size_t size, Value::Kind kind, const std::function<void(Buffer)>& fill) {
  if (size > limits::kPickleBytes) {
    fail(Fault::unsupported, "a string of {} bytes is too long", size);
  }
  Value value;
  value.kind_ = kind;
  value.size_ = static_cast<std::uint32_t>(size);
  value.text_ = nullptr;
  if (size > 0) {
    void* data = memory_.allocate(size, 1);
    fill({static_cast<std::byte*>(data), size});
    value.text_ = static_cast<const char*>(data);
  }
  return value;
}

Value Arena::tuple(std::span<const Value> items) {
  Value value;
  value.kind_ = Value::Kind::tuple;
  value.size_ = static_cast<std::uint32_t>(items.size());
  value.items_ = nullptr;
  if (!items.empty()) {
    value.items_ = static_cast<Value*>(memory_.allocate(items.size_bytes(), alignof(Value)));
    std::uninitialized_copy(items.begin(), items.end(), value.items_);
  }
  return value;
}

Value Arena::global(std::string_view module, std::string_view name) {
  void* place = memory_.allocate(sizeof(Global), alignof(Global));
  return Value(new (place) Global{text(module).text(), text(name).text()});
}

Value Arena::object(Object::Form form, Value callable, Value arguments) {
  return object(Object{.form = form, .callable = callable, .arguments = arguments});
}

Value Arena::object(Object object) { return Value(&objects_.emplace_back(std::move(object))); }

Value Arena::call(std::string_view module, std::string_view name,
                  std::initializer_list<Value> args) {
  return object(Object::Form::call, global(module, name), tuple(args));
}

Value Arena::storage(StoragePtr storage) {
  return Value(&storages_.emplace_back(std::move(storage)));
}

Value Arena::tensor(TensorNode node) { return Value(&tensors_.emplace_back(std::move(node))); }

void Arena::keep_alive(std::shared_ptr<const Arena> other) {
  if (other.get() != this) others_.push_back(std::move(other));
}

void for_each_reference(Value value, const std::function<void(Value&)>& visit) {
  for (Value& item : value.tuple()) visit(item);
  if (Object* object = value.object()) {
    visit(object->callable);
    visit(object->arguments);
    for (Value& item : object->items) visit(item);
    for (Object::Entry& entry : object->entries) {
      visit(entry.key);
      visit(entry.value);
    }
    for (Object::Step& step : object->steps) visit(step.value);
  } else if (const TensorNode* node = value.tensor()) {
    if (node->special) for_each_reference(node->special->rebuild.arguments, visit);
    for (const Call& wrapper : node->wrappers) for_each_reference(wrapper.arguments, visit);
  }
}

void for_each_slot(Value& root, const std::function<void(Value&)>& visit) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<const void*> entered(&memory);
  std::size_t depth = 0;
  const std::function<void(Value&)> enter = [&](Value& slot) {
    visit(slot);
    if (!slot.is_compound()) return;
    const TensorNode* node = slot.tensor();
    const bool refers_to_nothing = node != nullptr && !node->special && node->wrappers.empty();
    if (refers_to_nothing || !entered.insert(slot.identity()).second) return;
    if (++depth > limits::kNesting) {
      fail(Fault::unsupported, "values are nested more than {} deep", limits::kNesting);
    }
    for_each_reference(slot, enter);
    --depth;
  };
  enter(root);
}

void for_each_data_slot(Value& root, const std::function<void(Value&)>& visit) {
  for_each_slot(root, [&](Value& slot) {
    if (slot.tensor() != nullptr || slot.storage() != nullptr) visit(slot);
  });
}

std::vector<Tensor> parts(const TensorNode& node) {
  if (!node.special) return {node.tensor};
  std::vector<Tensor> found;
  const auto collect = [&](Value holder) {
    for_each_data_slot(holder, [&](Value& slot) {
      const TensorNode* part = slot.tensor();
      if (part == nullptr) return;
      if (!part->special) found.push_back(part->tensor);
      if (part->special && part->special->stored) found.push_back(*part->special->stored);
    });
  };
  if (node.special->stored) found.push_back(*node.special->stored);
  collect(node.special->rebuild.arguments);
  // A wrapper subclass keeps its data in its attributes.
  if (node.special->layout == Special::Layout::wrapper) {
    for (const Call& wrapper : node.wrappers) collect(wrapper.arguments);
  }
  return found;
}

Tensor as_tensor(const StoragePtr& storage) {
  const DType dtype = storage->element.value_or(DType::uint8);
  const auto count = static_cast<std::int64_t>(storage->bytes->size() / width(dtype));
  return {.dtype = dtype, .shape = {count}, .strides = {1}, .storage = storage};
}

}  // namespace ckpt
