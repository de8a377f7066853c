#pragma once

#include <ATen/core/Tensor.h>
#include <torch/ordered_dict.h>

#include <filesystem>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"

namespace torch::nn {
class Module;
}

/// The bridge to LibTorch, which is the target `ckpt::torch`. docs/library.md has an example.
namespace ckpt {

using StateDict = torch::OrderedDict<std::string, at::Tensor>;

/// Throws for a quantized dtype.
at::ScalarType scalar_type_of(DType dtype);

/// Reads dense tensors into contiguous CPU tensors, in one pass. Aliases come to share memory.
std::vector<at::Tensor> to_aten(const std::vector<Tensor>& tensors, const RunOptions& run = {});

/// Views of the tensors' memory, which they keep alive and which must not change until they have
/// been read. A tensor on another device is copied at once. Shared storages stay shared.
std::vector<Tensor> from_aten(const std::vector<at::Tensor>& tensors);

/// The one weight set of `FILE` or `FILE:PATH`, under its normalized keys.
StateDict load_state_dict(const std::string& argument, const RunOptions& run = {});

struct LoadOptions {
  /// Whether a missing or unexpected key is an error. A tensor of another shape always is.
  bool strict = true;
  RunOptions run;
};

struct LoadReport {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
};

/// Copies the one weight set of `FILE` or `FILE:PATH` into the parameters and buffers of `module`,
/// which keep their dtypes and devices. If it throws, the module is unchanged.
LoadReport load(torch::nn::Module& module, const std::string& argument,
                const LoadOptions& options = {});

/// Parameters and buffers under the names, and in the order, of Python's `state_dict()`.
StateDict state_dict(const torch::nn::Module& module);

/// Writes what `torch.load(weights_only=True)` or safetensors reads, as `save` of a checkpoint
/// does.
void save(const StateDict& state, const std::filesystem::path& path,
          const SaveOptions& options = {});

}  // namespace ckpt
