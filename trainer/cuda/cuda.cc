#include "cuda/cuda.h"

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace ckpt::train {
namespace {

/// While it lives, LibTorch tells it of each wait for the device.
class WaitCounter final : public c10::WarningHandler {
 public:
  WaitCounter() {
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN);
  }
  ~WaitCounter() override {
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_DISABLED);
  }

  void process(const c10::Warning& warning) override {
    if (warning.msg().find("synchronizing") == std::string::npos) {
      c10::WarningHandler::process(warning);
    } else {
      ++waits;
    }
  }

  int waits = 0;

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

class TorchCuda final : public Cuda {
 public:
  int devices() const override { return c10::cuda::device_count(); }

  void use(int device) override {
    at::globalContext().lazyInitDevice(at::kCUDA);
    c10::cuda::set_device(static_cast<c10::DeviceIndex>(device));
  }

  bool has_bfloat16() const override { return at::cuda::getCurrentDeviceProperties()->major >= 8; }

  void synchronize() const override { c10::cuda::getCurrentCUDAStream().synchronize(); }

  c10::intrusive_ptr<c10d::Backend> nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                         int ranks,
                                         std::chrono::milliseconds timeout) const override {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = timeout;
    return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, ranks, options);
  }

  bool try_out(const std::function<void()>& work) const override {
    const c10::DeviceIndex device = c10::cuda::current_device();
    c10::cuda::CUDACachingAllocator::resetPeakStats(device);
    const WaitCounter counter;
    work();
    const auto peak =
        c10::cuda::CUDACachingAllocator::getDeviceStats(device).allocated_bytes[0].peak;
    const std::size_t total = at::cuda::getCurrentDeviceProperties()->totalGlobalMem;
    return counter.waits == 0 && static_cast<std::size_t>(4 * peak) < total;
  }

  std::function<void()> capture(const std::function<void()>& work) const override {
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    synchronize();
    // The loader and the saver go on pinning and freeing memory meanwhile, for the usual stream.
    const c10::cuda::CUDAStreamGuard stream(c10::cuda::getStreamFromPool());
    graph->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
    return [graph] { graph->replay(); };
  }
};

}  // namespace
}  // namespace ckpt::train

ckpt::train::Cuda* ckpt_train_cuda() {
  static ckpt::train::TorchCuda cuda;
  return &cuda;
}
