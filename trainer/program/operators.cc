#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "core/fail.h"
#include "metrics.h"
#include "program/arithmetic.h"
#include "program/instruction.h"

namespace ckpt::train {
namespace {

using Kind = Argument::Kind;

constexpr std::string_view kAten = "torch.ops.aten.";

c10::OperatorHandle find_operator(std::string_view target) {
  if (!target.starts_with(kAten)) fail(Fault::unsupported, "it is not an operator of ATen");
  target.remove_prefix(kAten.size());
  // The strides that made a view possible were those of another device, size or memory format.
  if (target == "view.default") target = "reshape.default";
  if (target == "view_as.default") target = "reshape_as.default";
  const std::string name(target.substr(0, target.find('.')));
  if (name == "from_file" || name == "_print") {
    fail(Fault::unsupported, "a program may not reach files or the terminal");
  }
  const std::string overload(target.substr(target.find('.') + 1));
  const auto found = c10::Dispatcher::singleton().findSchema(
      {"aten::" + name, overload == "default" ? "" : overload});
  if (!found) fail(Fault::unsupported, "this LibTorch has no such operator");
  return *found;
}

Operand operand_for(const c10::Argument& parameter, const Node& node, const Scope& scope) {
  // Tracing turns it off.
  if (parameter.name() == "cudnn_enabled" || parameter.name() == "cudnn_enable") return {true};
  const Argument* given = find_named(node.inputs, parameter.name());
  if (given == nullptr && parameter.name() == "shape") given = find_named(node.inputs, "size");
  if (parameter.name() == "device" && (given == nullptr || given->kind == Kind::none)) {
    return {scope.device};
  }
  if (given == nullptr) {
    if (!parameter.default_value()) fail(Fault::unsupported, "it lacks its {}", parameter.name());
    return {*parameter.default_value()};
  }
  // One number stands for all of an `int[2]`.
  if (parameter.N() && (given->kind == Kind::integer || given->kind == Kind::value)) {
    return scope.operand({.kind = Kind::list, .items = std::vector(*parameter.N(), *given)},
                         parameter.type());
  }
  return scope.operand(*given, parameter.type());
}

/// Reads a node's constant arguments by the schema's names for them.
class Reading {
 public:
  Reading(const c10::FunctionSchema& schema, const std::vector<Operand>& operands)
      : schema_(schema), operands_(operands) {}

  std::optional<std::size_t> position_of_tensor(const char* name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    return index && operands_[*index].slot >= 0 ? std::optional<std::size_t>(*index) : std::nullopt;
  }

  /// The first of them that the operator has.
  std::optional<double> number(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      const std::optional<int> index = schema_.argumentIndexWithName(name);
      if (index && operands_[*index].constant.isScalar()) {
        return operands_[*index].constant.toScalar().toDouble();
      }
    }
    return std::nullopt;
  }

 private:
  const c10::FunctionSchema& schema_;
  const std::vector<Operand>& operands_;
};

void note_aliasing(const c10::FunctionSchema& schema, Effects& effects) {
  for (std::size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::AliasInfo* alias = schema.arguments()[i].alias_info();
    if (alias == nullptr) continue;
    if (alias->isWrite()) effects.written.push_back(i);
    for (std::size_t j = 0; j < schema.returns().size(); ++j) {
      if (schema.returns()[j].alias_info() != nullptr) effects.aliases.emplace_back(j, i);
    }
  }
}

void note_training(const c10::FunctionSchema& schema, const Reading& reading, Effects& effects) {
  const std::string& name = schema.name();
  effects.draws_masks = name.starts_with("aten::bernoulli") || name == "aten::rand" ||
                        name == "aten::rand_like" || name == "aten::uniform_";
  const std::optional<double> mode = reading.number({"train", "training", "use_input_stats"});
  if (mode == 0.0) return;
  if (reading.number({"dropout_p", "dropout"}) > 0 ||
      (mode && reading.number({"p", "upper"}) > 0)) {
    effects.trains = "dropout";
  }
  // The schemas do not say that these are written.
  for (const char* statistic : {"running_mean", "running_var"}) {
    if (const auto position = reading.position_of_tensor(statistic); position && mode) {
      effects.trains = "BatchNorm";
      effects.written.push_back(*position);
    }
  }
}

Number number_of(const c10::IValue& value) {
  using Type = Number::Type;
  return {value.toScalar().toDouble(),
          value.isBool() ? Type::boolean : (value.isDouble() ? Type::real : Type::integer)};
}

c10::IValue value_of(Number number) {
  if (number.type == Number::Type::real) return number.value;
  if (number.type == Number::Type::boolean) return number.value != 0;
  TORCH_CHECK(std::isfinite(number.value), "division by zero");
  return number.value >= 0x1p63 ? INT64_MAX
                                : static_cast<std::int64_t>(std::max(number.value, -0x1p63));
}

}  // namespace

Instruction aten_instruction(const Node& node, const Scope& scope) {
  // They assert the dtypes of the trace, which autocast changes.
  if (node.target == "torch.ops.aten._assert_tensor_metadata.default") return {};
  const c10::OperatorHandle handle = find_operator(node.target);
  const c10::FunctionSchema& schema = handle.schema();
  Instruction instruction{[handle](Stack& stack) { handle.callBoxed(stack); }};
  for (const c10::Argument& parameter : schema.arguments()) {
    instruction.operands.push_back(operand_for(parameter, node, scope));
  }
  for (const auto& input : node.inputs) {
    if (!schema.argumentIndexWithName(input.first) && schema.name() != "aten::reshape") {
      fail(Fault::unsupported, "in this LibTorch it has no argument {}", input.first);
    }
  }
  instruction.may_copy =
      schema.name().starts_with("aten::reshape") && node.target.find(".view") != std::string::npos;
  const Reading reading(schema, instruction.operands);
  note_aliasing(schema, instruction.effects);
  note_training(schema, reading, instruction.effects);

  if (schema.name().find("batch_norm") != std::string::npos && reading.number({"training"}) > 0) {
    const auto shape = scope.graph.example_shapes.find(node.inputs.front().second.text);
    instruction.effects.needs_two_samples =
        shape != scope.graph.example_shapes.end() && shape->second.size() >= 2 &&
        std::all_of(shape->second.begin() + 2, shape->second.end(),
                    [](auto size) { return size == 1; });
    // Python checks this outside the operator, which would put NaN in the running variance.
    instruction.call = [handle](Stack& stack) {
      TORCH_CHECK_VALUE(
          stack.front().toTensor().numel() > stack.front().toTensor().size(1),
          "BatchNorm needs more than one value a channel; raise data.batch_size, or set "
          "data.drop_last");
      handle.callBoxed(stack);
    };
  }
  return instruction;
}

Instruction arithmetic_instruction(const Node& node, const Scope& scope) {
  const Arithmetic* function = find_arithmetic(node.target);
  const auto is_number = [](const Argument& result) { return result.kind != Kind::list; };
  if (function == nullptr || node.inputs.empty() || !std::ranges::all_of(node.outputs, is_number) ||
      (function->arity != 0 && function->arity != node.inputs.size())) {
    fail(Fault::unsupported, "it is Python code");
  }
  Instruction instruction{[function](Stack& stack) {
    c10::SmallVector<Number, 4> numbers;
    for (const c10::IValue& value : stack) numbers.push_back(number_of(value));
    stack.assign(1, value_of(function->apply({numbers.data(), numbers.size()})));
  }};
  for (const auto& input : node.inputs) instruction.operands.push_back(scope.operand(input.second));
  return instruction;
}

}  // namespace ckpt::train
