#pragma once

#include <cstdint>
#include <vector>

namespace ckpt::train {

struct Sample {
  std::int64_t index = 0;
  /// For its augmentation. It depends on the run's seed, the epoch and the index alone.
  std::uint64_t seed = 0;
};

/// The samples that one rank takes, cut into batches. Ranks take turns along one order, so N ranks
/// see at each step what one rank would see with N times the batch. No sample is repeated to fill a
/// batch: at the end of the order, batches are smaller, and a rank may have one fewer.
class Shard {
 public:
  Shard(std::vector<Sample> samples, std::int64_t batch_size)
      : samples_(std::move(samples)), batch_size_(batch_size) {}

  std::int64_t batches() const;
  std::vector<Sample> batch(std::int64_t number) const;

 private:
  std::vector<Sample> samples_;
  std::int64_t batch_size_;
};

struct Sampler {
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 1;
  int rank = 0;
  int ranks = 1;
  /// Batches in an optimizer step.
  std::int64_t accumulate = 1;
  bool shuffle = false;
  std::uint64_t seed = 0;
  /// Whether an epoch leaves out the samples that fill no whole batch on every rank.
  bool drops_tail = false;

  std::int64_t tail() const { return dataset_size % (batch_size * ranks); }
  /// The sizes that the tail's batches have, on whichever rank.
  std::vector<std::int64_t> tail_batch_sizes() const;
  std::int64_t epoch_samples() const { return dataset_size - (drops_tail ? tail() : 0); }
  std::int64_t step_samples() const { return batch_size * ranks * accumulate; }
  /// The steps that take so many samples.
  std::int64_t steps_for(std::int64_t samples) const;
  std::int64_t epoch_steps() const { return steps_for(epoch_samples()); }

  /// This rank's part of an epoch, after the first `done` samples of its order.
  Shard shard(std::int64_t epoch, std::int64_t done = 0) const;
};

}  // namespace ckpt::train
