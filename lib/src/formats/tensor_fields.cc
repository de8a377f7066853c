#include "formats/tensor_fields.h"

#include <algorithm>

#include "ckpt/limits.h"
#include "core/dtype_table.h"
#include "core/fail.h"

namespace ckpt::fields {

void malformed(std::string_view what) {
  fail(Fault::damaged, "a tensor's description has {}", what);
}

Value at(std::span<const Value> values, std::size_t index) {
  if (index >= values.size()) malformed("too few fields");
  return values[index];
}

std::int64_t count_in(Value value) {
  if (!value.is(Value::Kind::integer) || value.integer() < 0) {
    malformed(fmt::format("{} for a size, stride or offset", repr(value)));
  }
  return value.integer();
}

bool is_true(Value value) {
  return (value.is(Value::Kind::boolean) || value.is(Value::Kind::integer)) && value.integer() != 0;
}

Shape counts_in(Value value) {
  std::span<const Value> items = value.tuple();
  if (const Object* object = value.object()) {
    items = object->form == Object::Form::list ? std::span<const Value>(object->items)
                                               : at(object->arguments.tuple(), 0).tuple();
  } else if (!value.is(Value::Kind::tuple)) {
    malformed(fmt::format("{} for its sizes or strides", repr(value)));
  }
  if (items.size() > limits::kDimensions) {
    fail(Fault::unsupported, "a tensor has {} dimensions; the limit is {}", items.size(),
         limits::kDimensions);
  }
  Shape counts(items.size());
  std::ranges::transform(items, counts.begin(), count_in);
  return counts;
}

Shape shape_in(Value value) {
  Shape shape = counts_in(value);
  if (!element_count(shape)) malformed(fmt::format("the impossible shape {}", to_string(shape)));
  return shape;
}

DType dtype_in(Value value) {
  const Global* global = value.global();
  const auto dtype =
      global != nullptr && global->module == "torch" ? dtype_named(global->name) : std::nullopt;
  if (!dtype) fail(Fault::unsupported, "a tensor has the unknown dtype {}", repr(value));
  return *dtype;
}

const Tensor& tensor_in(Value value) {
  if (value.tensor() == nullptr) malformed(fmt::format("{} where a tensor should be", repr(value)));
  return value.tensor()->tensor;
}

std::optional<DType> element_of(Value storage_class) {
  const Global* global = storage_class.global();
  if (global != nullptr && global->module.starts_with("torch")) {
    if (global->name.ends_with("UntypedStorage")) return std::nullopt;
    if (const auto element = dtype_spelled(&DTypeRow::storage_class, global->name)) return element;
  }
  fail(Fault::unsupported, "a storage has the unknown class {}", repr(storage_class));
}

StoragePtr window_on(const StoragePtr& whole, Value offset, Value count) {
  Tensor window = as_tensor(whole);
  window.offset = count_in(offset);
  window.shape = {count_in(count)};
  check_bounds(window);
  return std::make_shared<Storage>(
      Storage{slice_source(whole->bytes, window.extent()), whole->element, whole->location});
}

void check_bounds(const Tensor& tensor) {
  const auto is_negative = [](std::int64_t count) { return count < 0; };
  if (tensor.shape.size() > limits::kDimensions || !element_count(tensor.shape) ||
      tensor.offset < 0 || std::ranges::any_of(tensor.strides, is_negative)) {
    malformed("an impossible size, stride or offset");
  }
  if (tensor.strides.size() != tensor.shape.size()) malformed("more or fewer strides than sizes");
  if (tensor.numel() == 0) return;
  const std::uint64_t available = tensor.storage->bytes->size() / width(tensor.dtype);
  std::uint64_t last = tensor.offset;
  bool overflowed = false;
  for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    std::uint64_t reach = 0;
    overflowed |= __builtin_mul_overflow(tensor.shape[dim] - 1, tensor.strides[dim], &reach);
    overflowed |= __builtin_add_overflow(last, reach, &last);
  }
  if (overflowed || last >= available) {
    fail(Fault::damaged,
         "a tensor of shape {} with strides {} at offset {} runs past its storage of {} elements",
         to_string(tensor.shape), to_string(tensor.strides), tensor.offset, available);
  }
}

}  // namespace ckpt::fields
