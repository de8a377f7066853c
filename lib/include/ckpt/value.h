#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

class Arena;
struct Object;
struct TensorNode;

/// A Python class or function, known only by its name.
struct Global {
  std::string_view module;
  std::string_view name;

  /// `module.name`, with Python 2's spellings brought up to date.
  std::string qualified() const;
};

/// One value of a checkpoint's object graph: a scalar, or a handle to something in an `Arena`.
/// Copies refer to the same thing, and are valid while that arena lives.
class Value {
 public:
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    big_integer,  ///< `text()` is little-endian two's complement, longer than 8 bytes.
    real,
    string,
    py2_string,  ///< Bytes that Python 3 decodes as its caller says.
    bytes,
    tuple,
    global,
    object,
    storage,
    tensor,
  };

  Value() = default;
  explicit Value(bool value) : kind_(Kind::boolean), integer_(value ? 1 : 0) {}
  explicit Value(std::int64_t value) : kind_(Kind::integer), integer_(value) {}
  explicit Value(double value) : kind_(Kind::real), real_(value) {}
  explicit Value(const Global* global) : kind_(Kind::global), global_(global) {}
  explicit Value(Object* object) : kind_(Kind::object), object_(object) {}
  explicit Value(const StoragePtr* storage) : kind_(Kind::storage), storage_(storage) {}
  explicit Value(TensorNode* tensor) : kind_(Kind::tensor), tensor_(tensor) {}

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_string() const { return is(Kind::string) || is(Kind::py2_string); }
  /// Whether it can refer to other values or to data.
  bool is_compound() const { return is(Kind::tuple) || kind_ >= Kind::object; }
  bool equals(std::string_view string) const { return is_string() && text() == string; }

  /// These three require the matching kind.
  std::int64_t integer() const { return integer_; }
  double real() const { return real_; }
  std::string_view text() const { return {text_, size_}; }

  /// These are empty or null for any other kind.
  std::span<Value> tuple() const {
    return is(Kind::tuple) ? std::span(items_, size_) : std::span<Value>();
  }
  const Global* global() const { return is(Kind::global) ? global_ : nullptr; }
  Object* object() const { return is(Kind::object) ? object_ : nullptr; }
  const StoragePtr* storage() const { return is(Kind::storage) ? storage_ : nullptr; }
  TensorNode* tensor() const { return is(Kind::tensor) ? tensor_ : nullptr; }

  /// Equal for handles to the same thing; null for numbers, None and what is empty.
  const void* identity() const;

 private:
  friend class Arena;

  Kind kind_ = Kind::none;
  std::uint32_t size_ = 0;
  union {
    std::int64_t integer_ = 0;
    double real_;
    const char* text_;
    Value* items_;
    const Global* global_;
    Object* object_;
    const StoragePtr* storage_;
    TensorNode* tensor_;
  };
};

/// A list, dict or set, or an instance of any class. An instance is only the record of how Python
/// would make it. Nothing here is ever called.
struct Object {
  enum class Form : std::uint8_t {
    list,
    dict,
    set,
    frozenset,
    call,          ///< `callable(*arguments)`
    instance,      ///< `callable.__new__(callable, *arguments)`
    py2_instance,  ///< An old-style class.
  };
  struct Entry {
    Value key;
    Value value;
  };
  /// What finishes an instance: its state, or a call that is made for its effect on it.
  struct Step {
    bool is_state = true;
    Value value;
  };

  Form form = Form::dict;
  Value callable;
  Value arguments;
  std::vector<Value> items;
  std::vector<Entry> entries;
  std::vector<Step> steps;

  /// `list`, `dict`, `collections.OrderedDict`, ...
  std::string class_name() const;
  /// None if it has no state.
  Value state() const;
  /// The value under a string key, or null. Takes linear time.
  Value* find(std::string_view key);
  /// Adds an entry under a string key.
  void add(Arena& arena, std::string_view key, Value value);
  /// An attribute in its state, or null.
  Value* attribute(std::string_view name) const;
};

/// A Python call: `function(*arguments)`.
struct Call {
  Value function;
  Value arguments;
};

/// What stands for the storage of a tensor that is not plain dense data.
struct Special {
  enum class Layout : std::uint8_t { quantized, sparse, nested, meta, wrapper };

  Layout layout = Layout::meta;
  /// The call that rebuilds it, as found.
  Call rebuild;
  /// Its scalar properties as text: the sparse layout, or the scheme, scale and zero point.
  std::string properties;
  /// The integers of a quantized tensor.
  std::optional<Tensor> stored;
};
std::string_view name(Special::Layout layout);

/// A tensor as a value of the graph.
struct TensorNode {
  /// Only the dtype and the shape are set if there is a `special`.
  Tensor tensor;
  bool requires_grad = false;
  std::shared_ptr<const Special> special;
  /// What makes it a Parameter or a subclass, innermost first, with None in the tensor's place.
  std::vector<Call> wrappers;
};

/// Owns the things that values refer to. Its contents never move.
class Arena {
 public:
  Value text(std::string_view text, Value::Kind kind = Value::Kind::string);
  /// A string that `fill` writes in place.
  Value text(std::size_t size, Value::Kind kind, const std::function<void(Buffer)>& fill);
  Value tuple(std::span<const Value> items);
  Value tuple(std::initializer_list<Value> items) { return tuple({items.begin(), items.size()}); }
  Value global(std::string_view module, std::string_view name);
  Value object(Object::Form form, Value callable = {}, Value arguments = {});
  Value object(Object object);
  Value call(std::string_view module, std::string_view name, std::initializer_list<Value> args);
  Value ordered_dict() { return call("collections", "OrderedDict", {}); }
  Value storage(StoragePtr storage);
  Value tensor(TensorNode node);
  Value tensor(Tensor tensor) { return this->tensor(TensorNode{.tensor = std::move(tensor)}); }

  /// Lets this arena's values refer to those of `other`.
  void keep_alive(std::shared_ptr<const Arena> other);

 private:
  std::pmr::monotonic_buffer_resource memory_;
  std::deque<Object> objects_;
  std::deque<StoragePtr> storages_;
  std::deque<TensorNode> tensors_;
  std::vector<std::shared_ptr<const Arena>> others_;
};

/// Calls `visit` for each value that `value` refers to directly, however it does so.
void for_each_reference(Value value, const std::function<void(Value&)>& visit);

/// Calls `visit` for `root` and for every place below it, inside opaque objects too. What is shared
/// is entered once. `visit` may replace the value, and the new one is then entered.
void for_each_slot(Value& root, const std::function<void(Value&)>& visit);
/// The same for the places that hold a tensor or a storage.
void for_each_data_slot(Value& root, const std::function<void(Value&)>& visit);

/// The dense tensors that hold a tensor's data: itself, or the parts of a special one.
std::vector<Tensor> parts(const TensorNode& node);

/// A whole storage as a one-dimensional tensor.
Tensor as_tensor(const StoragePtr& storage);

/// `int`, `str`, `argparse.Namespace`, ...
std::string type_name(Value value);
/// Much as Python's `repr`, cut off after about `limit` bytes.
std::string repr(Value value, std::size_t limit = 120);

}  // namespace ckpt
