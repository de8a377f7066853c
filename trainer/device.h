#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "config/config.h"
#include "cuda/cuda.h"
#include "distributed/launcher.h"

namespace ckpt::train {

/// Where a rank computes, and how.
class Device {
 public:
  /// `name` is `auto`, `cpu`, `cuda` or `cuda:N`. 0 threads means this rank's share of the cores.
  /// It resolves an `amp` of `auto`.
  Device(const std::string& name, unsigned threads, const Placement& placement,
         TrainConfig& config);

  at::Device id() const { return id_; }
  /// Null on the CPU.
  const Cuda* cuda() const { return cuda_; }
  int cores() const { return cores_; }
  std::optional<at::ScalarType> autocast_dtype() const { return autocast_dtype_; }
  void synchronize() const;

  /// For tensors on their way to the device, or from it.
  at::TensorOptions host_options() const;
  at::Tensor take_input(const at::Tensor& host) const;

  void seed(std::uint64_t seed) const;
  std::string random_state() const;
  void set_random_state(const std::string& state) const;

 private:
  at::Device id_ = at::kCPU;
  Cuda* cuda_ = nullptr;
  int cores_ = 1;
  bool channels_last_;
  std::optional<at::ScalarType> autocast_dtype_;
};

}  // namespace ckpt::train
