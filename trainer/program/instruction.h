#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <vector>

#include "program/archive.h"

/// A graph's nodes, resolved once so that running one looks nothing up.
namespace ckpt::train {

using Stack = std::vector<c10::IValue>;

/// Where an argument comes from, or where a result goes.
struct Operand {
  c10::IValue constant;
  /// Among the values of a run, or -1.
  int slot = -1;
  /// Set for a list that is not constant.
  c10::TypePtr element_type;
  std::vector<Operand> items;
  /// What the operator wants a number turned into.
  enum class Wants { any, tensor, real } wants = Wants::any;

  c10::IValue get(const Stack& slots) const;
  void put(c10::IValue value, Stack& slots) const;
  void for_each_slot(const std::function<void(int)>& visit) const;
};

/// What a node does beside computing, by the positions of its operands and results.
struct Effects {
  std::vector<std::size_t> written;
  /// From a result to the operand whose memory it may share.
  std::vector<std::pair<std::size_t, std::size_t>> aliases;
  /// `dropout` or `BatchNorm`, if it does what only training may do.
  std::string trains;
  /// It draws uniform numbers, as stochastic depth does.
  bool draws_masks = false;
  /// It is a BatchNorm in training that sees one value of each sample in each channel.
  bool needs_two_samples = false;
};

struct Instruction {
  /// Replaces the operands on the stack by the results. Empty for a node that is left out.
  std::function<void(Stack&)> call;
  std::vector<Operand> operands;
  std::vector<Operand> results;
  /// The slots that nothing needs after it.
  std::vector<int> last_uses;
  Effects effects;
  /// A `view` that is run as `reshape`.
  bool may_copy = false;
  /// For messages.
  std::string description;
};

/// What resolving a node needs to know of its graph.
struct Scope {
  const Graph& graph;
  at::Device device;
  std::function<int(const std::string& name)> slot_of;

  /// `type` is what the operator's schema wants, if it has one.
  Operand operand(const Argument& argument, c10::TypePtr type = nullptr) const;
};

/// These throw `Fault::unsupported`, with the reason.
Instruction aten_instruction(const Node& node, const Scope& scope);
Instruction arithmetic_instruction(const Node& node, const Scope& scope);

}  // namespace ckpt::train
