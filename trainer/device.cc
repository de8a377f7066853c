#include "device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <dlfcn.h>
#include <malloc.h>

#include <charconv>

#include "ckpt/text.h"
#include "core/fail.h"
#include "io/parallel.h"
#include "support/terminal.h"

namespace ckpt::train {
namespace {

/// Null, with the reason, if no GPU can be used.
Cuda* load_cuda(std::string& reason) {
  void* module = ::dlopen(CKPT_CUDA_MODULE, RTLD_LAZY | RTLD_GLOBAL);
  if (module == nullptr) {
    reason = fmt::format("ckpt-train was built without CUDA, or cannot load it: {}", ::dlerror());
    return nullptr;
  }
  Cuda* cuda = reinterpret_cast<decltype(&ckpt_train_cuda)>(::dlsym(module, "ckpt_train_cuda"))();
  return cuda->devices() > 0 ? cuda : nullptr;
}

int share_of_cores(int local_ranks) {
  return std::max(1, static_cast<int>(usable_cores()) / local_ranks);
}

void tune_cuda(const TrainConfig& config) {
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(config.tf32);
  context.setAllowTF32CuDNN(config.tf32);
  context.setBenchmarkCuDNN(!config.deterministic);
  context.setDeterministicCuDNN(config.deterministic);
}

at::Generator generator_of(at::Device device) {
  return at::globalContext().defaultGenerator(device);
}

}  // namespace

Device::Device(const std::string& name, unsigned threads, const Placement& placement,
               TrainConfig& config)
    : cores_(threads != 0 ? static_cast<int>(threads) : share_of_cores(placement.local_ranks)),
      channels_last_(config.channels_last) {
  int index = placement.local_rank;
  if (name.starts_with("cuda:")) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + name.find(':') + 1, end, index);
    if (parsed.ec != std::errc() || parsed.ptr != end || index < 0) index = -1;
    if (index >= 0) index += placement.local_rank;
  } else if (name != "auto" && name != "cpu" && name != "cuda") {
    index = -1;
  }
  if (index < 0) fail(Fault::usage, "--device must be auto, cpu, cuda or cuda:N, not {}", name);

  if (config.deterministic) ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  std::string reason;
  if (name != "cpu" && ::dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) cuda_ = load_cuda(reason);
  if (cuda_ != nullptr) {
    if (index >= cuda_->devices()) {
      fail(Fault::usage, "rank {} needs cuda:{}, but this machine has {}", placement.rank, index,
           counted(cuda_->devices(), "GPU"));
    }
    cuda_->use(index);
    id_ = {at::kCUDA, static_cast<c10::DeviceIndex>(index)};
    tune_cuda(config);
  } else if (name.starts_with("cuda")) {
    fail(Fault::usage, "--device {}: {}", name, reason.empty() ? "there is no GPU" : reason);
  } else if (!reason.empty() && placement.rank == 0) {
    cli::print_warning("training on the CPU, since " + reason);
  }

  // LibTorch's own choice knows which cores are hyperthreads, and honours OMP_NUM_THREADS.
  at::set_num_threads(threads != 0 ? cores_ : std::min(cores_, at::get_num_threads()));
  at::globalContext().setDeterministicAlgorithms(config.deterministic, false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // Each step frees what the next one needs again, and faulting it back in is slow.
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);

  if (config.amp == "auto") {
    config.amp = cuda_ == nullptr || cuda_->has_bfloat16() ? "bfloat16" : "float16";
  }
  if (config.amp != "off") autocast_dtype_ = config.amp == "float16" ? at::kHalf : at::kBFloat16;
}

void Device::synchronize() const {
  if (cuda_ != nullptr) cuda_->synchronize();
}

at::TensorOptions Device::host_options() const {
  return at::TensorOptions().pinned_memory(cuda_ != nullptr);
}

at::Tensor Device::take_input(const at::Tensor& host) const {
  const at::Tensor tensor = host.to(id_, /*non_blocking=*/true);
  return channels_last_ && tensor.dim() == 4 ? tensor.contiguous(at::MemoryFormat::ChannelsLast)
                                             : tensor;
}

// Every operator of a program runs on the one device, so only its generator is drawn from.

void Device::seed(std::uint64_t seed) const { generator_of(id_).set_current_seed(seed); }

std::string Device::random_state() const {
  const at::Tensor state = generator_of(id_).get_state();
  return {static_cast<const char*>(state.const_data_ptr()), state.nbytes()};
}

void Device::set_random_state(const std::string& state) const {
  std::string bytes = state;
  generator_of(id_).set_state(at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte));
}

}  // namespace ckpt::train
