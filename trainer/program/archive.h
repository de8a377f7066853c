#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/tensor.h"

/// A torch.export archive as plain data. Nothing here knows an operator.
namespace ckpt::train {

struct Graph;

struct Argument {
  enum class Kind {
    none,
    value,  ///< `text` names an input of the graph or a result of a node.
    integer,
    real,
    boolean,
    string,
    complex,
    dtype,  ///< `integer` is a `DType`.
    layout,
    memory_format,
    device,
    list,
    graph,
    other,  ///< `text` says what.
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Argument> items;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  /// `torch.ops.aten.linear.default`, `_operator.add`, ...
  std::string target;
  std::vector<std::pair<std::string, Argument>> inputs;
  std::vector<Argument> outputs;
  /// The path of the submodule that it came from, for messages.
  std::string module;
};

struct Graph {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<Node> nodes;
  /// Of its tensors, for the inputs that it was exported with. A size that depends on data is -1.
  std::unordered_map<std::string, Shape> example_shapes;
};

/// A tensor that the archive holds.
struct StoredWeight {
  enum class Role { parameter, buffer, non_persistent_buffer, constant };

  std::string name;
  Role role = Role::parameter;
  bool requires_grad = false;
  Tensor tensor;
  /// Among the graph's inputs.
  std::size_t position = 0;
};

/// A tensor that the program takes or returns. Its name is the argument's, or the dotted path
/// within the dicts, lists and tuples that hold it: `aux_outputs.0.pred_logits`.
struct Port {
  std::string name;
  DType dtype = DType::float32;
  Shape example;
  /// For each dimension, a SymPy expression, or nothing if the size is fixed.
  std::vector<std::string> expressions;
  /// Among the graph's inputs or outputs.
  std::size_t position = 0;
};

struct Archive {
  std::string file;
  Graph graph;
  std::vector<StoredWeight> weights;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// From a graph's output to the input that takes its value, in a functional graph.
  std::vector<std::pair<std::size_t, std::size_t>> mutations;
  /// The least and the most of each symbol.
  std::map<std::string, std::pair<double, double>> ranges;
  /// Python expressions over the inputs' sizes, which tracing assumed to hold.
  std::vector<std::string> guards;
  /// Of what it computes: its nodes and its constants, but not its state dict or its stack traces.
  std::string digest;
};

Archive read_archive(const std::string& file);

}  // namespace ckpt::train
