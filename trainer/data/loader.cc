#include "data/loader.h"

namespace ckpt::train {
namespace {

std::int64_t workers_for(const Dataset& dataset, const Device& device) {
  constexpr int kMostWorkers = 32;
  if (dataset.is_in_memory()) return device.cuda() == nullptr ? 0 : 2;
  return std::min(device.cores(), kMostWorkers);
}

}  // namespace

Loader::Loader(const Dataset& dataset, Shard shard, const Device& device,
               std::optional<std::int64_t> workers)
    : dataset_(dataset), shard_(std::move(shard)), device_(device) {
  const std::int64_t count =
      std::min(workers.value_or(workers_for(dataset, device)), shard_.batches());
  most_ahead_ = count + 1;
  for (std::int64_t i = 0; i < count; ++i) {
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Batch Loader::load(std::int64_t number) const {
  std::vector<Sample> samples = shard_.batch(number);
  Batch batch = dataset_.load(samples, device_.host_options());
  batch.samples = std::move(samples);
  return batch;
}

void Loader::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return begun_ < taken_ + most_ahead_; }) &&
         begun_ < shard_.batches() && !stop.stop_requested()) {
    const std::int64_t number = begun_++;
    lock.unlock();
    std::packaged_task<Batch()> job([&] { return load(number); });
    job();
    lock.lock();
    loaded_[number] = job.get_future();
    changed_.notify_all();
  }
}

Batch Loader::next() {
  if (workers_.empty()) return load(taken_++);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loaded_.contains(taken_); });
  std::future<Batch> batch = std::move(loaded_.extract(taken_++).mapped());
  changed_.notify_all();
  return batch.get();
}

std::vector<Batch> Loader::take(std::int64_t count) {
  std::vector<Batch> batches;
  while (std::ssize(batches) < count && taken_ < shard_.batches()) {
    batches.push_back(next());
    for (auto& [name, tensor] : batches.back().tensors) tensor = device_.take_input(tensor);
  }
  return batches;
}

}  // namespace ckpt::train
