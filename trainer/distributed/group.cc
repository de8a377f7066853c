#include "distributed/group.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "core/fail.h"
#include "distributed/sockets.h"

namespace ckpt::train {
namespace {

using Backend = c10::intrusive_ptr<c10d::Backend>;
using Store = c10::intrusive_ptr<c10d::Store>;

template <typename Job>
auto blaming_the_network(std::string_view what, const Job& job) {
  try {
    return job();
  } catch (const c10::Error& error) {
    fail(Fault::io, "{}: {}", what, error.what_without_backtrace());
  } catch (const std::exception& error) {
    // Gloo's messages begin with a source line, and end in general advice.
    std::string_view text = error.what();
    if (text.starts_with('[')) text.remove_prefix(text.find("] ") + 2);
    fail(Fault::io, "{}: {}", what, text.substr(0, text.find(". ")));
  }
}

void wait_for(const c10::intrusive_ptr<c10d::Work>& work) {
  blaming_the_network("another rank has died, or has not answered in time", [&] { work->wait(); });
}

Backend gloo(const Store& store, const Placement& placement, std::chrono::milliseconds timeout) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(timeout);
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  options->devices = {interface != nullptr ? ProcessGroupGloo::createDeviceForInterface(interface)
                                           : ProcessGroupGloo::createDeviceForHostname(
                                                 own_address_towards(placement.master_address))};
  return c10::make_intrusive<ProcessGroupGloo>(store, placement.rank, placement.ranks, options);
}

/// A rank that waits for NCCL, or computes for long, would not notice a death by itself.
void keep_pulse(const Backend& backend, const std::future<void>& finishing) {
  try {
    for (std::int64_t finished = 0; finished < backend->getSize();) {
      const bool is_done =
          finishing.wait_for(std::chrono::milliseconds(500)) == std::future_status::ready;
      std::vector<at::Tensor> votes{at::full({1}, is_done ? 1 : 0, at::kLong)};
      wait_for(backend->allreduce(votes));
      finished = votes[0].item<std::int64_t>();
    }
  } catch (...) {
    exit_after_error();
  }
}

}  // namespace

struct Group::Backends {
  const Backend& for_tensor(const at::Tensor& tensor) const {
    return tensor.is_cpu() ? host : device;
  }

  Store store;
  Backend host;
  Backend device;
  std::promise<void> finishing;
  std::thread pulse;
};

Group::Group(const Placement& placement, const Device& device)
    : rank_(placement.rank), size_(placement.ranks) {
  if (size_ == 1) return;
  // Some releases of Gloo greet on it, among our records, which do not go through it.
  std::cout.rdbuf(nullptr);
  backends_ = std::make_unique<Backends>();
  const std::chrono::seconds timeout(placement.timeout_seconds);
  const std::string where = fmt::format("cannot meet the other ranks at {}:{}",
                                        placement.master_address, placement.master_port);
  blaming_the_network(where, [&] {
    c10d::TCPStoreOptions options{.port = static_cast<std::uint16_t>(placement.master_port),
                                  .isServer = placement.serves,
                                  .waitWorkers = false,
                                  .timeout = timeout};
    if (placement.serves && placement.listener) options.masterListenFd = ::dup(*placement.listener);
    backends_->store = c10::make_intrusive<c10d::TCPStore>(placement.master_address, options);
    const auto part = [&](std::string_view name) -> Store {
      return c10::make_intrusive<c10d::PrefixStore>(
          fmt::format("ckpt-train/{}/{}", placement.shares_store ? placement.attempt : 0, name),
          backends_->store);
    };
    backends_->host = gloo(part("host"), placement, timeout);
    if (device.cuda() != nullptr) {
      backends_->device = device.cuda()->nccl(part("device"), rank_, size_, timeout);
    }
    backends_->pulse = std::thread(keep_pulse, gloo(part("pulse"), placement, timeout),
                                   backends_->finishing.get_future());
  });
}

Group::~Group() {
  // After an error they may be waiting for a peer, and the process is about to end anyway.
  std::ignore = backends_.release();
}

std::function<void()> Group::start_sum(const at::Tensor& tensor) {
  if (size_ == 1) return [] {};
  std::vector<at::Tensor> tensors{tensor};
  return [work = backends_->for_tensor(tensor)->allreduce(tensors)] { wait_for(work); };
}

bool Group::any(bool value) {
  const at::Tensor votes = at::full({1}, value ? 1 : 0, at::kLong);
  sum(votes);
  return votes.is_nonzero();
}

void Group::broadcast(const at::Tensor& tensor) {
  std::vector<at::Tensor> tensors{tensor};
  if (size_ > 1) wait_for(backends_->for_tensor(tensor)->broadcast(tensors));
}

std::vector<std::string> Group::all_gather(const std::string& bytes) {
  if (size_ == 1) return {bytes};
  const at::Tensor sizes = at::zeros({size_}, at::kLong);
  sizes[rank_] = std::ssize(bytes);
  sum(sizes);
  const std::int64_t longest = std::max<std::int64_t>(1, sizes.max().item<std::int64_t>());
  std::vector<at::Tensor> own{at::zeros({longest}, at::kByte)};
  std::ranges::copy(bytes, static_cast<char*>(own[0].mutable_data_ptr()));
  std::vector<std::vector<at::Tensor>> all{at::zeros({size_, longest}, at::kByte).unbind()};
  wait_for(backends_->host->allgather(all, own));
  std::vector<std::string> parts;
  parts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) {
    parts.emplace_back(static_cast<const char*>(all[0][rank].const_data_ptr()),
                       sizes[rank].item<std::int64_t>());
  }
  return parts;
}

void Group::finish() {
  if (size_ == 1) return;
  any(false);
  backends_->finishing.set_value();
  backends_->pulse.join();
}

}  // namespace ckpt::train
