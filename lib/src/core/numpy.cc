#include "core/numpy.h"

#include "ckpt/limits.h"
#include "core/bytes.h"
#include "core/dtype_table.h"

namespace ckpt {
namespace {

bool calls(const Object* object, std::string_view package, std::string_view name) {
  const Global* global = object != nullptr ? object->callable.global() : nullptr;
  return global != nullptr && global->name == name && global->module.starts_with(package);
}

std::optional<std::string_view> raw_bytes(Value value) {
  if (calls(value.object(), "", "bytearray")) {
    const std::span<Value> arguments = value.object()->arguments.tuple();
    if (arguments.empty()) return "";
    value = arguments.front();
  }
  if (!value.is(Value::Kind::bytes) && !value.is(Value::Kind::py2_string)) return std::nullopt;
  return value.text();
}

std::optional<NumpyArray> make_array(Value dtype, Value shape, bool fortran, Value data) {
  const Object* type = dtype.object();
  const auto bytes = raw_bytes(data);
  if (!calls(type, "numpy", "dtype") || !bytes || shape.tuple().size() > limits::kDimensions)
    return std::nullopt;
  const std::span<Value> arguments = type->arguments.tuple();
  const std::span<Value> state = type->state().tuple();
  if (arguments.empty() || !arguments[0].is_string() || state.size() < 2) return std::nullopt;
  const auto element = dtype_spelled(&DTypeRow::numpy, arguments[0].text());
  if (!element) return std::nullopt;

  NumpyArray array{.dtype = *element,
                   .fortran = fortran,
                   .big_endian = state[1].equals(">"),
                   .bytes = bytes_of(*bytes)};
  for (const Value& size : shape.tuple())
    array.shape.push_back(size.is(Value::Kind::integer) ? size.integer() : -1);
  const auto count = element_count(array.shape);
  if (!count || *count * width(*element) != bytes->size()) return std::nullopt;
  return array;
}

}  // namespace

std::optional<NumpyArray> numpy_array(Value value) {
  const Object* object = value.object();
  if (calls(object, "numpy", "_reconstruct")) {
    const std::span<Value> state = object->state().tuple();
    if (state.size() != 5 || state[3].identity() != nullptr) return std::nullopt;
    return make_array(state[2], state[1], state[3].integer() != 0, state[4]);
  }
  if (calls(object, "numpy", "_frombuffer")) {
    const std::span<Value> arguments = object->arguments.tuple();
    if (arguments.size() != 4) return std::nullopt;
    return make_array(arguments[1], arguments[2], arguments[3].equals("F"), arguments[0]);
  }
  return std::nullopt;
}

std::optional<NumpyArray> numpy_scalar(Value value) {
  const Object* object = value.object();
  if (!calls(object, "numpy", "scalar") || object->arguments.tuple().size() != 2)
    return std::nullopt;
  return make_array(object->arguments.tuple()[0], Value(), false, object->arguments.tuple()[1]);
}

}  // namespace ckpt
