#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "program/instruction.h"

namespace ckpt::train {

/// A graph that is ready to run, through LibTorch's dispatcher and so with autograd.
class Block {
 public:
  /// From an operator that cannot run to where it first stands, and why.
  using Obstacles = std::map<std::string, std::string>;

  Block(const Graph& graph, at::Device device, Obstacles& obstacles);

  /// Replaces the graph's inputs on the stack by its outputs.
  void run(Stack& stack) const;

  /// Of all its nodes together, by the positions of its inputs and outputs.
  const Effects& effects() const { return effects_; }

 private:
  void note_effects();
  void note_last_uses();

  std::vector<Operand> inputs_;
  std::vector<Instruction> instructions_;
  std::vector<Operand> outputs_;
  std::size_t slots_ = 0;
  Effects effects_;
};

}  // namespace ckpt::train
