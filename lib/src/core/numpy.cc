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

/// Protocol 5 wraps an array's bytes in a bytearray.
Value unwrapped(Value data) {
  const bool is_wrapped =
      calls(data.object(), "", "bytearray") && !data.object()->arguments.tuple().empty();
  return is_wrapped ? data.object()->arguments.tuple().front() : data;
}

std::optional<NumpyArray> make_array(Value dtype, Value shape, bool fortran, Value data) {
  const Object* type = dtype.object();
  data = unwrapped(data);
  const bool is_text = data.is(Value::Kind::bytes) || data.is(Value::Kind::py2_string);
  if (!calls(type, "numpy", "dtype") || (!is_text && data.storage() == nullptr) ||
      shape.tuple().size() > limits::kDimensions) {
    return std::nullopt;
  }
  const std::span<Value> arguments = type->arguments.tuple();
  const std::span<Value> state = type->state().tuple();
  if (arguments.empty() || !arguments[0].is_string() || state.size() < 2) return std::nullopt;
  const auto element = dtype_spelled(&DTypeRow::numpy, arguments[0].text());
  if (!element) return std::nullopt;

  NumpyArray array{.dtype = *element,
                   .fortran = fortran,
                   .big_endian = state[1].equals(">"),
                   .bytes = is_text ? bytes_of(data.text()) : Bytes(),
                   .source = is_text ? nullptr : (*data.storage())->bytes};
  for (const Value& size : shape.tuple()) {
    array.shape.push_back(size.is(Value::Kind::integer) ? size.integer() : -1);
  }
  const auto count = element_count(array.shape);
  if (!count || *count * width(*element) != (is_text ? array.bytes.size() : array.source->size())) {
    return std::nullopt;
  }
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
  if (!calls(object, "numpy", "scalar") || object->arguments.tuple().size() != 2) {
    return std::nullopt;
  }
  auto scalar =
      make_array(object->arguments.tuple()[0], Value(), false, object->arguments.tuple()[1]);
  return scalar && !scalar->source ? scalar : std::nullopt;
}

}  // namespace ckpt
