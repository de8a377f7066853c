#include "formats/torch_dialect.h"

#include "ckpt/tree.h"
#include "core/fail.h"
#include "formats/tensor_fields.h"

namespace ckpt {
namespace {

using namespace fields;
using Layout = Special::Layout;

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
  allowance.spend(key.size() + fields[3].text().size());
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
    allowance.spend(storage.location.size());
    return arena_.storage(
        std::make_shared<Storage>(Storage{storage.bytes, element, storage.location}));
  }
  return fields.size() > 5 && fields[5].is(Value::Kind::tuple)
             ? window_on(*known.storage(), fields[5].tuple())
             : known;
}

Value TorchDialect::window_on(const StoragePtr& whole, std::span<const Value> view) {
  const std::string key = key_text(at(view, 0));
  allowance.spend(key.size() + whole->location.size());
  Value& known = storages_[arena_.text(key).text()];
  if (known.storage() == nullptr) {
    known = arena_.storage(fields::window_on(whole, at(view, 1), at(view, 2)));
    windows_[known.storage()->get()] = {whole, view[1].integer()};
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
    allowance.spend(bits->entries.size() * sizeof(Value));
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
  allowance.spend(array->nbytes());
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
  allowance.spend(arguments.tuple().size_bytes());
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
    if (name == "_rebuild_device_tensor_from_numpy" || name == "_rebuild_xla_tensor") {
      return from_numpy(args);
    }
    if (name == "_rebuild_qtensor") return special(function, arguments, Layout::quantized);
    if (name == "_rebuild_sparse_tensor" || name == "_rebuild_sparse_csr_tensor") {
      return special(function, arguments, Layout::sparse);
    }
    if (name == "_rebuild_nested_tensor") return special(function, arguments, Layout::nested);
    if (name == "_rebuild_meta_tensor_no_storage") {
      return special(function, arguments, Layout::meta);
    }
    if (name == "_rebuild_wrapper_subclass") return special(function, arguments, Layout::wrapper);
    // Passing over it would hide a tensor from every listing and digest.
    if (name.starts_with("_rebuild_")) {
      fail(Fault::unsupported, "a tensor is rebuilt by the unknown function {}",
           function.qualified());
    }
  }
  if (is_subclass_rebuilder(function)) return subclass(function, arguments);
  if (function.module == "torch.nn.parameter" && name == "Parameter" && !args.empty()) {
    return wrap(args[0], function, arguments, {0});
  }
  return std::nullopt;
}

}  // namespace ckpt
