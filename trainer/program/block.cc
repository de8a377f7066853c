#include "program/block.h"

#include <ATen/core/Tensor.h>

#include <unordered_map>

#include "autocast.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";

void add_traits(Effects& all, const Effects& one) {
  if (all.trains.empty()) all.trains = one.trains;
  all.draws_masks |= one.draws_masks;
  all.needs_two_samples |= one.needs_two_samples;
}

/// What is written through a view must reach its base.
void forbid_copying(Instruction& view) {
  view.call = [call = view.call](Stack& stack) {
    const at::Tensor base = stack.front().toTensor();
    call(stack);
    TORCH_CHECK_VALUE(stack.front().toTensor().is_alias_of(base),
                      "the model writes through a view that this memory layout does not allow; is "
                      "train.channels_last on?");
  };
}

/// What the inputs caused would only happen again.
Fault fault_of(const c10::Error& error) {
  const bool is_by_input = dynamic_cast<const c10::IndexError*>(&error) != nullptr ||
                           dynamic_cast<const c10::ValueError*>(&error) != nullptr;
  return is_by_input ? Fault::usage : Fault::io;
}

/// The nodes that run a graph of their own: `no_grad` and autocast regions, and `torch.cond`.
Instruction nested_instruction(const Node& node, const Scope& scope, Block::Obstacles& obstacles) {
  const std::string_view name = std::string_view(node.target).substr(kHigherOrder.size());
  Instruction instruction;
  std::vector<std::shared_ptr<const Block>> blocks;
  // Settings come first, then the graphs, and then the graphs' inputs.
  std::vector<Operand> settings;
  for (const auto& [unnamed, argument] : node.inputs) {
    if (argument.graph) {
      blocks.push_back(std::make_shared<Block>(*argument.graph, scope.device, obstacles));
    } else if (blocks.empty()) {
      settings.push_back(scope.operand(argument));
    } else if (argument.kind == Argument::Kind::list) {
      for (const Argument& item : argument.items) {
        instruction.operands.push_back(scope.operand(item));
      }
    } else {
      instruction.operands.push_back(scope.operand(argument));
    }
  }
  Effects& effects = instruction.effects;
  for (const auto& block : blocks) {
    add_traits(effects, block->effects());
    std::ranges::copy(block->effects().written, std::back_inserter(effects.written));
    std::ranges::copy(block->effects().aliases, std::back_inserter(effects.aliases));
  }

  if (name == "wrap_with_set_grad_enabled" && blocks.size() == 1) {
    instruction.call = [blocks, enabled = settings.at(0).constant.toBool()](Stack& stack) {
      const c10::AutoGradMode mode(enabled);
      blocks[0]->run(stack);
    };
  } else if (name == "wrap_with_autocast" && blocks.size() == 1) {
    const at::DeviceType device = scope.device.type();
    const auto given = settings.at(1).constant.toOptional<at::ScalarType>();
    instruction.call = [=, enabled = settings.at(2).constant.toBool()](Stack& stack) {
      const at::ScalarType dtype = given.value_or(at::autocast::get_autocast_dtype(device));
      const Autocast autocast(device,
                              enabled && dtype != at::kFloat ? std::optional(dtype) : std::nullopt);
      blocks[0]->run(stack);
    };
  } else if (name == "cond" && blocks.size() == 2) {
    instruction.operands.push_back(settings.at(0));
    instruction.call = [blocks](Stack& stack) {
      const c10::IValue test = std::move(stack.back());
      stack.pop_back();
      blocks[(test.isTensor() ? test.toTensor().is_nonzero() : test.toBool()) ? 0 : 1]->run(stack);
    };
  } else {
    fail(Fault::unsupported, "of control flow, only torch.cond is run");
  }
  return instruction;
}

Instruction instruction_for(const Node& node, const Scope& scope, Block::Obstacles& obstacles) {
  if (node.target.starts_with(kHigherOrder)) return nested_instruction(node, scope, obstacles);
  return node.target.starts_with("torch.ops.") ? aten_instruction(node, scope)
                                               : arithmetic_instruction(node, scope);
}

}  // namespace

Block::Block(const Graph& graph, at::Device device, Obstacles& obstacles) {
  std::unordered_map<std::string, int> slots;
  const Scope uses{graph, device, [&](const std::string& name) {
                     const auto found = slots.find(name);
                     if (found == slots.end()) fail(Fault::damaged, "nothing computes {}", name);
                     return found->second;
                   }};
  const Scope defines{graph, device, [&](const std::string& name) {
                        return slots[name] = static_cast<int>(slots_++);
                      }};
  for (const Argument& input : graph.inputs) inputs_.push_back(defines.operand(input));
  for (const Node& node : graph.nodes) {
    const std::string place = node.module.empty() ? "" : " in " + node.module;
    Instruction instruction;
    try {
      instruction = instruction_for(node, uses, obstacles);
    } catch (const Error& error) {
      if (error.fault() != Fault::unsupported) throw;
      obstacles.emplace(node.target, fmt::format("{}: {}", place, error.what()));
    }
    for (const Argument& output : node.outputs) {
      instruction.results.push_back(defines.operand(output));
    }
    instruction.description = node.target + place;
    if (std::string& trains = instruction.effects.trains; !trains.empty()) trains += place;
    if (instruction.call) instructions_.push_back(std::move(instruction));
  }
  for (const Argument& output : graph.outputs) outputs_.push_back(uses.operand(output));
  note_effects();
  note_last_uses();
}

void Block::note_effects() {
  // For each slot, whose memory it may share: that of inputs, and after them of instructions that
  // may copy.
  std::vector<std::set<std::size_t>> roots(slots_);
  const auto roots_of = [&](const Operand& operand) {
    std::set<std::size_t> all;
    operand.for_each_slot([&](int slot) { all.insert(roots[slot].begin(), roots[slot].end()); });
    return all;
  };
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    inputs_[i].for_each_slot([&](int slot) { roots[slot] = {i}; });
  }
  std::set<std::size_t> written;
  for (const Instruction& each : instructions_) {
    add_traits(effects_, each.effects);
    if (each.may_copy) {
      each.results.at(0).for_each_slot(
          [&](int slot) { roots[slot] = {inputs_.size() + (&each - instructions_.data())}; });
    }
    for (const std::size_t operand : each.effects.written) {
      written.merge(roots_of(each.operands.at(operand)));
    }
    for (const auto& alias : each.effects.aliases) {
      each.results.at(alias.first).for_each_slot([&](int slot) {
        roots[slot].merge(roots_of(each.operands.at(alias.second)));
      });
    }
  }
  for (const std::size_t root : written) {
    root < inputs_.size() ? effects_.written.push_back(root)
                          : forbid_copying(instructions_[root - inputs_.size()]);
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    for (const std::size_t root : roots_of(outputs_[i])) {
      if (root < inputs_.size()) effects_.aliases.emplace_back(i, root);
    }
  }
}

void Block::note_last_uses() {
  std::vector<bool> is_needed(slots_);
  for (const Operand& output : outputs_) {
    output.for_each_slot([&](int slot) { is_needed[slot] = true; });
  }
  for (auto each = instructions_.rbegin(); each != instructions_.rend(); ++each) {
    const auto note = [&](int slot) {
      if (!is_needed[slot]) each->last_uses.push_back(slot);
      is_needed[slot] = true;
    };
    for (const Operand& result : each->results) result.for_each_slot(note);
    for (const Operand& operand : each->operands) operand.for_each_slot(note);
  }
}

void Block::run(Stack& stack) const {
  Stack slots(slots_);
  for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i].put(std::move(stack.at(i)), slots);
  for (const Instruction& each : instructions_) {
    stack.clear();
    try {
      for (const Operand& operand : each.operands) stack.push_back(operand.get(slots));
      each.call(stack);
      for (std::size_t i = 0; i < each.results.size(); ++i) {
        each.results[i].put(std::move(stack.at(i)), slots);
      }
    } catch (const c10::Error& error) {
      fail(fault_of(error), "{} failed: {}", each.description, error.what_without_backtrace());
    }
    for (const int slot : each.last_uses) slots[slot] = {};
  }
  stack.clear();
  for (const Operand& output : outputs_) stack.push_back(output.get(slots));
}

}  // namespace ckpt::train
