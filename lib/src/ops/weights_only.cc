#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "ckpt/convert.h"
#include "ckpt/limits.h"
#include "ckpt/text.h"
#include "ckpt/tree.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "core/numpy.h"
#include "formats/pickle_builtins.h"
#include "formats/torch_dialect.h"
#include "kernels/convert.h"

namespace ckpt {
namespace {

using Form = Object::Form;
using Kind = Value::Kind;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_allowed(const Global& global) {
  return global.module == "torch" &&
         (dtype_named(global.name) ||
          is_among(global.name, {"Tensor", "per_tensor_affine", "per_channel_affine"}));
}

std::unordered_set<std::string_view> string_keys(const Object& dict) {
  std::unordered_set<std::string_view> keys;
  for (const Object::Entry& entry : dict.entries) {
    if (entry.key.is_string()) keys.insert(entry.key.text());
  }
  return keys;
}

/// Builds the plain twin of a graph. Nothing stands for a value that has none.
class Plain {
 public:
  Plain(Arena& arena, std::vector<Remark>& remarks) : arena_(arena), remarks_(remarks) {}

  std::optional<Value> of(Value value, const std::string& path) {
    if (!value.is_compound()) return scalar(value, path);
    if (const auto known = twins_.find(value.identity()); known != twins_.end()) {
      return known->second;
    }
    // A cycle can only close on a list or a dict, which enter their twins before they are filled.
    if (!open_.insert(value.identity()).second) return dropped(value, path);
    if (open_.size() > 3 * limits::kNesting) {
      fail(Fault::unsupported, "values are nested too deep to be made plain");
    }
    const std::optional<Value> twin = compound(value, path);
    open_.erase(value.identity());
    return twins_[value.identity()] = twin;
  }

 private:
  Value changed(Value from, const std::string& path, Value to) {
    if (quiet_ == 0) {
      remarks_.push_back({"changed", path.empty() ? "." : path,
                          fmt::format("{} -> {}", type_name(from), type_name(to))});
    }
    return to;
  }

  std::optional<Value> dropped(Value value, const std::string& path) {
    remarks_.push_back({"dropped", path.empty() ? "." : path, repr(value)});
    return std::nullopt;
  }

  std::optional<Value> scalar(Value value, const std::string& path) {
    if (value.is(Kind::py2_string)) {
      return arena_.text(value.text(), is_utf8(value.text()) ? Kind::string : Kind::bytes);
    }
    if (value.is(Kind::big_integer) && value.text().size() > UINT8_MAX) return dropped(value, path);
    if (value.global() != nullptr && !is_allowed(*value.global())) {
      return changed(value, path, arena_.text(value.global()->qualified()));
    }
    return value;
  }

  std::optional<Value> compound(Value value, const std::string& path) {
    if (value.storage() != nullptr) return value;
    if (value.tensor() != nullptr) return tensor(value, path);
    if (value.object() == nullptr) return tuple(value.tuple(), path);
    const Object& object = *value.object();
    const std::string type = object.class_name();
    if (object.form == Form::list || object.form == Form::dict || object.form == Form::set) {
      return filled(value, arena_.object(object.form), path);
    }
    if (type == "collections.OrderedDict" ||
        (type == "collections.Counter" && object.entries.empty())) {
      return same_class(value, path);
    }
    if (is_among(type, {"torch.Size", "torch.device", "builtins.complex", "builtins.bytearray",
                        "torch.serialization._get_layout"}) &&
        object.steps.empty()) {
      return same_class(value, path);
    }
    const std::optional<Value> twin = foreign(value, type, path);
    return twin ? changed(value, path, *twin) : dropped(value, path);
  }

  Value tuple(std::span<const Value> items, const std::string& path) {
    std::vector<Value> twins;
    for (const Value& item : items) {
      twins.push_back(of(item, join_path(path, std::to_string(twins.size()))).value_or(Value()));
    }
    const Value twin = arena_.tuple(twins);
    if (!std::ranges::all_of(twins, [&](Value item) { return is_hashable(item); })) {
      unhashable_.insert(twin.identity());
    }
    return twin;
  }

  /// `twin` is one that was made here.
  bool is_hashable(Value twin) const {
    return twin.object() == nullptr && !unhashable_.contains(twin.identity());
  }

  Value key(Value value, const std::string& path) {
    const std::optional<Value> twin = of(value, path);
    return twin && is_hashable(*twin) ? *twin : changed(value, path, arena_.text(key_text(value)));
  }

  /// Makes `twin` the twin of `value`, with the contents of `source`.
  Value filled(Value value, Value twin, const std::string& path, const Object* source = nullptr) {
    twins_[value.identity()] = twin;
    Object& to = *twin.object();
    const Object& from = source != nullptr ? *source : *value.object();
    for (const Value& item : from.items) {
      const std::string child = join_path(path, std::to_string(to.items.size()));
      const Value plain =
          to.form == Form::set ? key(item, child) : of(item, child).value_or(Value());
      to.items.push_back(plain);
    }
    std::optional<std::unordered_set<std::string_view>> taken;
    for (const Object::Entry& entry : from.entries) {
      const std::string child = join_path(path, key_text(entry.key));
      Value plain_key = key(entry.key, child);
      if (!entry.key.is_string() && plain_key.is_string()) {
        if (!taken) taken = string_keys(from);
        if (taken->contains(plain_key.text())) plain_key = arena_.text(key_text(entry.key));
      }
      if (const auto plain = of(entry.value, child)) to.entries.push_back({plain_key, *plain});
    }
    return twin;
  }

  Value same_class(Value value, const std::string& path) {
    const Object& object = *value.object();
    const Value twin = filled(
        value, arena_.object(Form::call, object.callable, tuple(object.arguments.tuple(), path)),
        path);
    if (object.state().object() != nullptr) {
      twin.object()->steps.push_back(
          {.value = of(object.state(), path).value_or(arena_.object(Form::dict))});
    }
    return twin;
  }

  Value tensor(Value value, const std::string& path) {
    TensorNode node = *value.tensor();
    if (node.special && node.special->layout == Special::Layout::wrapper) {
      fail(Fault::unsupported,
           "{} is a {}, which has no plain form; it may hold only a part of its data", path,
           node.special->properties);
    }
    if (node.special) {
      Special special = *node.special;
      special.rebuild.arguments = tuple(special.rebuild.arguments.tuple(), path);
      node.special = std::make_shared<Special>(std::move(special));
    }
    for (Call& wrapper : node.wrappers) {
      const Value arguments = arena_.tuple(wrapper.arguments.tuple());
      if (is_subclass_rebuilder(*wrapper.function.global())) {
        Value& type = arguments.tuple()[1];
        if (repr(type) != "torch.Tensor") {
          remarks_.push_back({"changed", path, repr(type) + " -> torch.Tensor"});
        }
        type = arena_.global("torch", "Tensor");
        wrapper.function = arena_.global("torch._tensor", "_rebuild_from_type_v2");
      }
      wrapper.arguments = tuple(arguments.tuple(), path);
    }
    return node.special || !node.wrappers.empty() ? arena_.tensor(std::move(node)) : value;
  }

  std::optional<Value> foreign(Value value, const std::string& type, const std::string& path) {
    const Object& object = *value.object();
    const std::span<Value> arguments = object.arguments.tuple();
    if (const auto array = as_numpy_array(value)) return arena_.tensor(*array);
    if (const auto number = numpy_scalar(value)) return number_of(*number);
    if (type.starts_with("numpy")) return object_array(value, path);
    if (type.starts_with("pathlib.")) {
      return path_text(arguments, type.ends_with("WindowsPath") ? '\\' : '/');
    }
    if (type.starts_with("omegaconf.")) return config(value, path);
    if (object.form == Form::frozenset) return filled(value, arena_.object(Form::set), path);
    if (is_module(value)) return state_dict(value, path);
    if (!object.entries.empty() || type == "collections.defaultdict") {
      return filled(value, arena_.object(Form::dict), path);
    }
    if (!object.items.empty() || type == "collections.deque") {
      return filled(value, arena_.object(Form::list), path);
    }
    // With slots, the state is the dict of attributes and the dict of slots.
    const Value state = object.state();
    const std::span<const Value> dicts =
        state.tuple().size() == 2 ? std::span<const Value>(state.tuple()) : std::span(&state, 1);
    const auto is_dict = [](Value each) {
      return each.object() != nullptr && each.object()->form == Form::dict;
    };
    if (is_dict(dicts.back())) {
      const Value twin = arena_.object(Form::dict);
      for (const Value& dict : dicts) {
        if (is_dict(dict)) filled(value, twin, path, dict.object());
      }
      return twin;
    }
    if (is_container(value) && object.form == Form::instance) return tuple(arguments, path);
    // An enum member, by name or by value, or a subclass of str or int.
    if (type == "builtins.getattr" && arguments.size() == 2 && arguments[1].is_string())
      return of(arguments[1], path);
    if (arguments.size() == 1 && object.steps.empty() &&
        (arguments[0].is_string() || arguments[0].is(Kind::integer))) {
      return of(arguments[0], path);
    }
    return tensors_within(value, path);
  }

  /// Whatever else is dropped, tensors are not.
  std::optional<Value> tensors_within(Value value, const std::string& path) {
    const Value found = arena_.object(Form::list);
    for_each_data_slot(value, [&](const Value& slot) { found.object()->items.push_back(slot); });
    if (found.object()->items.empty()) return std::nullopt;
    return filled(value, arena_.object(Form::list), path, found.object());
  }

  Value state_dict(Value module, const std::string& path) {
    const Value state = arena_.ordered_dict();
    twins_[module.identity()] = state;
    for (const Entry& entry : list_values(module)) {
      if (entry.node() == nullptr) {
        if (const auto plain = of(*entry.slot, join_path(path, entry.path))) {
          state.object()->add(arena_, entry.path, *plain);
        }
        continue;
      }
      TensorNode detached = *entry.node();
      std::erase_if(detached.wrappers, [](const Call& call) {
        return !is_subclass_rebuilder(*call.function.global());
      });
      state.object()->add(arena_, entry.path,
                          tensor(arena_.tensor(std::move(detached)), join_path(path, entry.path)));
    }
    return state;
  }

  std::optional<Value> config(Value value, const std::string& path) {
    const Object& node = *value.object();
    const Value* content =
        node.attribute("_content") != nullptr ? node.attribute("_content") : node.attribute("_val");
    if (content == nullptr) return std::nullopt;
    ++quiet_;
    const std::optional<Value> twin = of(*content, path);
    --quiet_;
    return twin;
  }

  std::optional<Value> object_array(Value value, const std::string& path) {
    const std::span<Value> state = value.object()->state().tuple();
    const bool is_flat_list =
        state.size() == 5 && state[1].tuple().size() == 1 && state[4].object() != nullptr;
    return is_flat_list ? of(state[4], path) : tensors_within(value, path);
  }

  std::optional<Value> number_of(const NumpyArray& number) {
    if (number.big_endian) return std::nullopt;
    std::array<double, 2> wide{};
    decode(number.dtype, number.bytes.data(),
           std::span(wide).first(is_complex(number.dtype) ? 2 : 1));
    if (is_complex(number.dtype)) {
      return arena_.call("__builtin__", "complex", {Value(wide[0]), Value(wide[1])});
    }
    if (is_floating(number.dtype)) return Value(wide[0]);
    if (number.dtype == DType::boolean) return Value(wide[0] != 0);
    return pickle::integer_from_bytes(
        std::string(text_of(number.bytes)) + (wide[0] < 0 ? '\xFF' : '\0'), arena_);
  }

  Value path_text(std::span<const Value> parts, char separator) {
    std::string text;
    for (const Value& part : parts) {
      if (!text.empty() && text.back() != separator) text += separator;
      text += key_text(part);
    }
    return arena_.text(text.empty() ? "." : text);
  }

  Arena& arena_;
  std::vector<Remark>& remarks_;
  std::unordered_map<const void*, std::optional<Value>> twins_;
  std::unordered_set<const void*> open_;
  std::unordered_set<const void*> unhashable_;
  /// Within a configuration, which is reported as one change.
  int quiet_ = 0;
};

}  // namespace

void make_weights_only(Checkpoint& checkpoint, std::vector<Remark>& remarks) {
  const std::optional<Value> plain = Plain(checkpoint.arena(), remarks).of(checkpoint.root(), "");
  if (!plain) fail(Fault::unsupported, "nothing in it has a plain form");
  checkpoint.root() = *plain;
}

}  // namespace ckpt
