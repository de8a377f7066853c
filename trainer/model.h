#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "config/config.h"
#include "program/program.h"

namespace ckpt::train {

struct Weight {
  bool is_parameter() const { return stored->role == StoredWeight::Role::parameter; }
  bool is_in_state_dict() const { return stored->role <= StoredWeight::Role::buffer; }
  bool changes() const { return tensor.requires_grad() || is_written; }
  bool matches(const std::vector<std::string>& globs) const;

  /// More than one if it is tied. The first is the one that `named_parameters()` gives.
  std::vector<std::string> names;
  const StoredWeight* stored = nullptr;
  /// Whether the forward pass writes it.
  bool is_written = false;
  /// float32 if it is trained and the program has it in 16 bits.
  at::Tensor tensor;
};

/// Tensors to fill, each with what it is to hold.
using Loads = std::vector<std::pair<at::Tensor, Tensor>>;
void load_all(const Loads& loads);

/// A program's parameters, buffers and constants, on the device.
class Model {
 public:
  /// The state dict is left for the caller to fill.
  Model(const Program& program, const Config& config, at::Device device);

  const std::vector<Weight>& weights() const { return weights_; }
  std::vector<at::Tensor> tensors() const;
  std::vector<at::Tensor> trained() const;
  /// Null if no weight has the name.
  const Weight* find(const std::string& name) const;

  /// Throws, naming `key`, for a glob that matches no weight that `among` accepts.
  void check_globs(const std::vector<std::string>& globs, const std::string& key,
                   bool (Weight::*among)() const) const;

  /// `program` with `tensors`, which stand for the weights in their order.
  Forward bind(const Program& program, const std::vector<at::Tensor>& tensors) const;

  /// Its parameters and buffers, by submodule.
  std::string summary() const;

 private:
  const Program& program_;
  at::Device device_;
  std::vector<Weight> weights_;
  std::unordered_map<std::string, std::size_t> index_;
};

}  // namespace ckpt::train
