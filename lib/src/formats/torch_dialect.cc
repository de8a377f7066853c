#include "formats/torch_dialect.h"

#include <algorithm>

#include "ckpt/limits.h"
#include "ckpt/tree.h"
#include "core/dtype_table.h"
#include "core/fail.h"

namespace ckpt {
namespace {

using Layout = Special::Layout;

[[noreturn]] void malformed(std::string_view what) {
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

/// From a tuple, a list or a `torch.Size`.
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

void check_bounds(const Tensor& tensor) {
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

/// A nested tensor has no one shape, so it is listed with the number of its members.
Shape nested_shape(std::span<const Value> args) {
  const Shape& sizes = tensor_in(at(args, 1)).shape;
  return {sizes.empty() ? 0 : sizes.front()};
}

}  // namespace

bool is_subclass_rebuilder(const Global& function) {
  return (function.module == "torch._tensor" || function.module == "torch.tensor") &&
         (function.name == "_rebuild_from_type_v2" || function.name == "_rebuild_from_type");
}

Value TorchDialect::load_persistent(Value id) {
  const std::span<const Value> fields = id.tuple();
  // Old whole-module files give each class with its source text.
  if (fields.size() >= 2 && fields[0].equals("module")) return fields[1];
  if (fields.size() < 5 || !fields[0].equals("storage") || !fields[3].is_string()) {
    fail(Fault::unsupported, "the pickle refers to {}, which is not a storage", repr(id));
  }
  const std::optional<DType> element = element_of(fields[1]);
  const std::string_view key =
      fields[2].is_string() ? fields[2].text() : arena_.text(key_text(fields[2])).text();
  Value& known = storages_[key];
  if (known.storage() == nullptr) {
    const DType unit = element.value_or(DType::uint8);
    if (!element_count({count_in(fields[4])})) malformed("a storage of impossible size");
    storage_bytes_.push_back(locate(key, fields[4].integer() * width(unit), unit));
    known = arena_.storage(std::make_shared<Storage>(
        Storage{storage_bytes_.back(), element, std::string(fields[3].text())}));
  }
  const Storage& storage = **known.storage();
  // Only an empty storage may come again under another class.
  if (storage.bytes->size() == 0 && storage.element != element) {
    return arena_.storage(
        std::make_shared<Storage>(Storage{storage.bytes, element, storage.location}));
  }
  return fields.size() > 5 && fields[5].is(Value::Kind::tuple)
             ? window_on(*known.storage(), fields[5].tuple())
             : known;
}

Value TorchDialect::window_on(const StoragePtr& whole, std::span<const Value> view) {
  Value& known = storages_[arena_.text(key_text(at(view, 0))).text()];
  if (known.storage() == nullptr) {
    Tensor window = as_tensor(whole);
    window.offset = count_in(at(view, 1));
    window.shape = {count_in(at(view, 2))};
    check_bounds(window);
    known = arena_.storage(std::make_shared<Storage>(
        Storage{slice_source(whole->bytes, window.extent()), whole->element, whole->location}));
    windows_[known.storage()->get()] = {whole, window.offset};
  }
  return known;
}

/// From the arguments storage, offset, size and stride. The bounds are not checked yet.
Tensor TorchDialect::view(std::span<const Value> args, std::optional<DType> dtype) const {
  const StoragePtr* storage = at(args, 0).storage();
  if (storage == nullptr) malformed("no storage");
  Tensor tensor{.dtype = dtype.value_or((*storage)->element.value_or(DType::uint8)),
                .shape = shape_in(at(args, 2)),
                .strides = counts_in(at(args, 3)),
                .offset = count_in(at(args, 1)),
                .storage = *storage};
  // Tensors on different windows stay tied only if they name the storage behind them.
  if (const auto window = windows_.find(storage->get()); window != windows_.end() && !dtype) {
    check_bounds(tensor);
    tensor.storage = window->second.whole;
    if (tensor.numel() > 0) tensor.offset += window->second.offset;
  }
  return tensor;
}

Value TorchDialect::dense(std::span<const Value> args, bool names_dtype) {
  TensorNode node{
      .tensor = view(args, names_dtype ? std::optional(dtype_in(at(args, 6))) : std::nullopt),
      .requires_grad = args.size() > 4 && is_true(args[4])};
  check_bounds(node.tensor);
  const std::size_t bits_at = names_dtype ? 7 : 6;
  if (Object* bits = args.size() > bits_at ? args[bits_at].object() : nullptr) {
    const auto is_set = [&](std::string_view bit) {
      return bits->find(bit) != nullptr && is_true(*bits->find(bit));
    };
    node.tensor.conj = is_set("conj");
    node.tensor.neg = is_set("neg");
  }
  return arena_.tensor(std::move(node));
}

Value TorchDialect::special(const Global& function, Value arguments, Layout layout) {
  const std::span<const Value> args = arguments.tuple();
  Special special{.layout = layout, .rebuild = {Value(&function), arguments}};
  Tensor outline;
  // Long enough for any scheme or layout. Scales that are tensors are parts, not properties.
  constexpr std::size_t kPropertiesBytes = 400;
  switch (layout) {
    case Layout::quantized: {
      Tensor stored = view(args, std::nullopt);
      outline = {.dtype = stored.dtype, .shape = stored.shape};
      const bool is_packed = stored.dtype == DType::quint4x2 || stored.dtype == DType::quint2x4;
      if (is_packed) stored = as_tensor(stored.storage);
      check_bounds(stored);
      special.stored = std::move(stored);
      special.properties = repr(at(args, 4), kPropertiesBytes);
      break;
    }
    case Layout::sparse: {
      const std::span<const Value> data = at(args, 1).tuple();
      const std::size_t values_at = at(data, 2).tensor() != nullptr ? 2 : 1;
      outline = {.dtype = tensor_in(data[values_at]).dtype,
                 .shape = counts_in(at(data, values_at + 1))};
      special.properties = repr(args[0], kPropertiesBytes);
      break;
    }
    case Layout::nested:
      outline = {.dtype = tensor_in(at(args, 0)).dtype, .shape = nested_shape(args)};
      break;
    case Layout::meta:
      outline = {.dtype = dtype_in(at(args, 0)), .shape = shape_in(at(args, 1))};
      break;
    case Layout::wrapper:
      outline = {.dtype = dtype_in(at(args, 1)), .shape = shape_in(at(args, 2))};
      special.properties = repr(args[0], kPropertiesBytes);
  }
  return arena_.tensor(
      {.tensor = std::move(outline), .special = std::make_shared<Special>(std::move(special))});
}

Value TorchDialect::from_numpy(std::span<const Value> args) {
  const std::optional<Tensor> array = as_numpy_array(at(args, 0));
  if (!array) malformed("no numeric array for its data");
  const Tensor owned =
      Tensor::over(memory_source(read_all(values(*array))), array->dtype, array->shape);
  return arena_.tensor({.tensor = cast(owned, dtype_in(at(args, 1)), "a device tensor"),
                        .requires_grad = is_true(at(args, 3))});
}

Value TorchDialect::wrap(Value inner, const Global& function, Value arguments,
                         std::initializer_list<std::size_t> blanks) {
  constexpr std::size_t kMostWrappers = 8;
  tensor_in(inner);
  TensorNode node = *inner.tensor();
  if (node.wrappers.size() == kMostWrappers) malformed("too many wrappers");
  const Value rest = arena_.tuple(arguments.tuple());
  for (const std::size_t blank : blanks) rest.tuple()[blank] = Value();
  node.wrappers.push_back({Value(&function), rest});
  return arena_.tensor(std::move(node));
}

std::optional<Value> TorchDialect::subclass(const Global& function, Value arguments) {
  const std::span<const Value> args = arguments.tuple();
  const Global* inner_function = at(args, 0).global();
  if (inner_function == nullptr || is_subclass_rebuilder(*inner_function)) return std::nullopt;
  const std::optional<Value> inner = interpret(*inner_function, at(args, 2));
  if (!inner) return std::nullopt;
  return wrap(*inner, function, arguments, {0, 2});
}

std::optional<Value> TorchDialect::interpret(const Global& function, Value arguments) {
  const std::span<const Value> args = arguments.tuple();
  const std::string_view name = function.name;
  if (function.module == "torch._utils") {
    if (name == "_rebuild_tensor_v2" || name == "_rebuild_tensor") return dense(args, false);
    if (name == "_rebuild_tensor_v3") return dense(args, true);
    if (name == "_rebuild_parameter" || name == "_rebuild_parameter_with_state" ||
        name == "_rebuild_device_tensor_from_cpu_tensor") {
      return wrap(at(args, 0), function, arguments, {0});
    }
    if (name == "_rebuild_device_tensor_from_numpy" || name == "_rebuild_xla_tensor")
      return from_numpy(args);
    if (name == "_rebuild_qtensor") return special(function, arguments, Layout::quantized);
    if (name == "_rebuild_sparse_tensor" || name == "_rebuild_sparse_csr_tensor")
      return special(function, arguments, Layout::sparse);
    if (name == "_rebuild_nested_tensor") return special(function, arguments, Layout::nested);
    if (name == "_rebuild_meta_tensor_no_storage")
      return special(function, arguments, Layout::meta);
    if (name == "_rebuild_wrapper_subclass") return special(function, arguments, Layout::wrapper);
    // Passing over it would hide a tensor from every listing and digest.
    if (name.starts_with("_rebuild_"))
      fail(Fault::unsupported, "a tensor is rebuilt by the unknown function {}",
           function.qualified());
  }
  if (is_subclass_rebuilder(function)) return subclass(function, arguments);
  if (function.module == "torch.nn.parameter" && name == "Parameter" && !args.empty()) {
    return wrap(args[0], function, arguments, {0});
  }
  return std::nullopt;
}

}  // namespace ckpt
