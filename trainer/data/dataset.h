#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/sampler.h"
#include "program/program.h"

namespace ckpt::train {

struct Batch {
  std::int64_t size() const { return std::ssize(samples); }

  /// The loader moves these to the device,
  Tensors tensors;
  /// and leaves these on the CPU.
  Tensors host;
  /// Set by the loader.
  std::vector<Sample> samples;
};

class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;
  /// It differs for data that would train differently.
  virtual std::string digest() const = 0;
  /// Whether loading is only a copy, which is not worth another thread.
  virtual bool is_in_memory() const { return false; }

  /// Several threads call it at once. What it gives depends on `samples` alone. Tensors that are
  /// made with `options` reach the device soonest.
  virtual Batch load(std::span<const Sample> samples, at::TensorOptions options) const = 0;
  /// Throws if a sample cannot be read.
  virtual void check(std::int64_t /*index*/) const {}
};

}  // namespace ckpt::train
