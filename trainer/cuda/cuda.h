#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <functional>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace ckpt::train {

/// All that needs LibTorch's CUDA libraries. It is a module of its own, since loading them takes
/// 400 MB and would double the start of a run on the CPU.
class Cuda {
 public:
  virtual ~Cuda() = default;

  virtual int devices() const = 0;
  virtual void use(int device) = 0;
  virtual bool has_bfloat16() const = 0;
  virtual void synchronize() const = 0;

  virtual c10::intrusive_ptr<c10d::Backend> nccl(const c10::intrusive_ptr<c10d::Store>& store,
                                                 int rank, int ranks,
                                                 std::chrono::milliseconds timeout) const = 0;

  /// Runs `work`, and says whether a graph of it can be captured: it never waited for the device,
  /// and there is room for a second copy of its memory.
  virtual bool try_out(const std::function<void()>& work) const = 0;
  /// Records the kernels of `work` without running them, and returns what runs them.
  virtual std::function<void()> capture(const std::function<void()>& work) const = 0;
};

}  // namespace ckpt::train

extern "C" ckpt::train::Cuda* ckpt_train_cuda();
