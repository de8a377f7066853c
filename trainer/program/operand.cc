#include <ATen/ScalarOps.h>

#include "ckpt/torch.h"
#include "core/fail.h"
#include "program/instruction.h"

namespace ckpt::train {
namespace {

using Kind = Argument::Kind;
using Wants = Operand::Wants;

c10::IValue coerced(const c10::IValue& value, Wants wants) {
  // A wrapped number promotes types as a Python number does.
  if (wants == Wants::tensor && value.isScalar()) {
    return at::native::wrapped_scalar_tensor(value.toScalar());
  }
  return wants == Wants::real && value.isScalar() ? value.toScalar().toDouble() : value;
}

/// The numbers are those of torch.export's schema.
c10::IValue constant_of(const Argument& argument, at::Device device) {
  constexpr int kStrided = 7;
  constexpr std::array kFormats{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast,
                                at::MemoryFormat::ChannelsLast3d, at::MemoryFormat::Preserve};
  switch (argument.kind) {
    case Kind::none: return {};
    case Kind::integer: return argument.integer;
    case Kind::real: return argument.real;
    case Kind::boolean: return argument.integer != 0;
    case Kind::string: return argument.text;
    case Kind::complex: return c10::complex<double>(argument.items[0].real, argument.items[1].real);
    case Kind::dtype: return scalar_type_of(static_cast<DType>(argument.integer));
    case Kind::memory_format: return kFormats.at(argument.integer - 1);
    case Kind::device:
      // The one that it was exported on is baked in.
      return device;
    case Kind::layout:
      if (argument.integer == kStrided) return at::kStrided;
      fail(Fault::unsupported, "it makes a sparse tensor");
    default: fail(Fault::unsupported, "it has an argument of the kind {}", argument.text);
  }
}

}  // namespace

c10::IValue Operand::get(const Stack& slots) const {
  if (slot >= 0) return wants == Wants::any ? slots[slot] : coerced(slots[slot], wants);
  if (!element_type) return constant;
  c10::impl::GenericList list(element_type);
  list.reserve(items.size());
  for (const Operand& item : items) list.push_back(item.get(slots));
  return list;
}

void Operand::put(c10::IValue value, Stack& slots) const {
  if (slot >= 0) {
    slots[slot] = std::move(value);
  } else if (!items.empty()) {
    const c10::ArrayRef<c10::IValue> list = value.toListRef();
    TORCH_CHECK(list.size() == items.size(), "it gave ", list.size(),
                " results, and was traced with ", items.size());
    for (std::size_t i = 0; i < items.size(); ++i) items[i].put(list[i], slots);
  }
}

void Operand::for_each_slot(const std::function<void(int)>& visit) const {
  if (slot >= 0) visit(slot);
  for (const Operand& item : items) item.for_each_slot(visit);
}

Operand Scope::operand(const Argument& argument, c10::TypePtr type) const {
  if (!type) type = c10::AnyType::get();
  if (argument.kind == Kind::none && type->kind() == c10::TypeKind::TensorType) {
    return {at::Tensor()};
  }
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  Operand operand;
  if (type->kind() == c10::TypeKind::TensorType) operand.wants = Wants::tensor;
  if (type->kind() == c10::TypeKind::FloatType) operand.wants = Wants::real;
  if (argument.kind == Kind::value) {
    operand.slot = slot_of(argument.text);
  } else if (argument.kind != Kind::list) {
    operand.constant = coerced(constant_of(argument, device), operand.wants);
  } else {
    const auto list = type->cast<c10::ListType>();
    operand.element_type = list ? list->getElementType() : c10::AnyType::get();
    for (const Argument& item : argument.items) {
      operand.items.push_back(this->operand(item, operand.element_type));
    }
    bool is_constant = true;
    operand.for_each_slot([&](int) { is_constant = false; });
    if (is_constant) return {operand.get({})};
  }
  return operand;
}

}  // namespace ckpt::train
