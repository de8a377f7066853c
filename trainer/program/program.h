#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "metrics.h"
#include "program/archive.h"
#include "program/block.h"

namespace ckpt::train {

using Tensors = Named<at::Tensor>;

/// An exported model's computation, without its state.
class Program {
 public:
  /// Throws, naming each operator that it cannot run.
  Program(const std::string& file, at::Device device);

  const Archive& archive() const { return archive_; }
  const Effects& effects() const { return block_.effects(); }
  bool writes(const StoredWeight& weight) const;

  /// `weights` are in the order of the archive's. Of `inputs` it takes those that it has names for,
  /// in the dtypes that it was exported with.
  Tensors run(const std::vector<at::Tensor>& weights, const Tensors& inputs) const;

 private:
  Archive archive_;
  Block block_;
  mutable std::vector<Shape> checked_shapes_;
};

/// A program with one set of weights.
struct Forward {
  Tensors operator()(const Tensors& inputs) const { return program.run(weights, inputs); }
  /// For evaluation: if the program's batch size is fixed, it fills the batch up and cuts what that
  /// adds from the outputs.
  Tensors padded(const Tensors& inputs) const;

  const Program& program;
  std::vector<at::Tensor> weights;
};

}  // namespace ckpt::train
