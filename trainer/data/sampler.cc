#include "data/sampler.h"

#include <algorithm>
#include <numeric>

#include "random.h"

namespace ckpt::train {
namespace {

std::int64_t divided_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

}  // namespace

std::int64_t Shard::batches() const { return divided_up(std::ssize(samples_), batch_size_); }

std::vector<Sample> Shard::batch(std::int64_t number) const {
  const std::int64_t end = std::min((number + 1) * batch_size_, std::ssize(samples_));
  return {samples_.begin() + number * batch_size_, samples_.begin() + end};
}

std::vector<std::int64_t> Sampler::tail_batch_sizes() const {
  std::vector<std::int64_t> sizes{tail() / ranks, divided_up(tail(), ranks)};
  std::erase(sizes, 0);
  return sizes;
}

std::int64_t Sampler::steps_for(std::int64_t samples) const {
  return divided_up(samples, step_samples());
}

Shard Sampler::shard(std::int64_t epoch, std::int64_t done) const {
  const auto epoch_seed = static_cast<std::uint64_t>(epoch);
  std::vector<std::int64_t> order(dataset_size);
  std::iota(order.begin(), order.end(), 0);
  Random random({seed, epoch_seed});
  for (std::int64_t i = 1; shuffle && i < dataset_size; ++i) {
    std::swap(order[i], order[random.below(i + 1)]);
  }
  std::vector<Sample> samples;
  for (std::int64_t i = done + rank; i < epoch_samples(); i += ranks) {
    samples.push_back(
        {order[i], Random({seed, epoch_seed, static_cast<std::uint64_t>(order[i])}).next()});
  }
  return {std::move(samples), batch_size};
}

}  // namespace ckpt::train
