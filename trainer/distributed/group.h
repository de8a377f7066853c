#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device.h"
#include "distributed/launcher.h"

namespace ckpt::train {

/// The ranks of a run. A tensor on a GPU travels by NCCL and one on the CPU by Gloo. All ranks must
/// make the same calls in the same order. With one rank they do nothing.
class Group {
 public:
  Group(const Placement& placement, const Device& device);
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Starts to sum `tensor` in place, and returns what waits for that.
  [[nodiscard]] std::function<void()> start_sum(const at::Tensor& tensor);
  void sum(const at::Tensor& tensor) { start_sum(tensor)(); }
  bool any(bool value);
  /// From rank 0.
  void broadcast(const at::Tensor& tensor);
  std::string broadcast(const std::string& bytes) { return all_gather(rank_ == 0 ? bytes : "")[0]; }
  std::vector<std::string> all_gather(const std::string& bytes);

  /// Waits until every rank has come here. Until then, a rank that dies ends this one too.
  void finish();

 private:
  struct Backends;

  int rank_;
  int size_;
  std::unique_ptr<Backends> backends_;
};

}  // namespace ckpt::train
