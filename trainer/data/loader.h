#pragma once

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "data/dataset.h"
#include "device.h"

namespace ckpt::train {

/// A shard's batches, in order and on the device, loaded ahead by other threads.
class Loader {
 public:
  /// Without `workers`, their number suits the data and the device.
  Loader(const Dataset& dataset, Shard shard, const Device& device,
         std::optional<std::int64_t> workers);

  /// The next `count` batches, or those that are left.
  std::vector<Batch> take(std::int64_t count);

 private:
  Batch load(std::int64_t number) const;
  Batch next();
  void work(const std::stop_token& stop);

  const Dataset& dataset_;
  const Shard shard_;
  const Device& device_;
  std::int64_t most_ahead_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::int64_t taken_ = 0;
  std::int64_t begun_ = 0;
  std::map<std::int64_t, std::future<Batch>> loaded_;
  /// Last, so that they end first.
  std::vector<std::jthread> workers_;
};

}  // namespace ckpt::train
