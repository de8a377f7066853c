#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"
#include "config/config.h"
#include "fingerprint.h"
#include "metrics.h"

/// A training checkpoint. docs/training-checkpoint.md specifies the file.
namespace ckpt::train {

struct Progress {
  /// Whole epochs, with their evaluations.
  std::int64_t epoch = 0;
  std::int64_t global_step = 0;
  /// Of the current epoch's order, on all ranks together.
  std::int64_t samples = 0;
  /// Each term of the loss, summed over those samples.
  Metrics loss_sums;
  /// The metric that best.pth is chosen by, with its best value, once there is one.
  Metrics best;
};

struct SavedParameter {
  /// Empty if the file does not say.
  std::string name;
  /// `step`, `exp_avg`, ... None if it has never had a gradient.
  NamedTensors state;
};

struct SavedGroup {
  double initial_lr = 0;
  double weight_decay = 0;
  std::vector<SavedParameter> parameters;
};

struct SavedScaler {
  double scale = 0;
  std::int64_t growth_tracker = 0;

  static constexpr double kGrowth = 2;
  static constexpr double kBackoff = 0.5;
  static constexpr std::int64_t kGrowthInterval = 2000;
};

struct SavedRun {
  /// For messages.
  std::string file;
  /// Empty if ckpt-train did not write it. Of its progress, only `epoch` and `global_step` are
  /// then set, as the file has them, or -1.
  Identity identity;
  Progress progress;
  /// The `last_epoch` of such a file's scheduler, or -1.
  std::int64_t scheduler_count = -1;
  NamedTensors model;
  NamedTensors ema;
  /// The buffers that change but are not in the state dict.
  NamedTensors other_buffers;
  std::vector<SavedGroup> groups;
  std::optional<SavedScaler> scaler;
  /// For each rank, the states of its generators.
  std::vector<std::string> random_states;
};

/// Reads a checkpoint of ours, or one from a Python loop. The tensors are lazy.
SavedRun read_saved_run(const std::string& file);

/// Empty if ckpt-train did not write it.
Identity identity_in(const Checkpoint& checkpoint);

/// `lr_factor` is the schedule's, for the next step.
Checkpoint checkpoint_of(const SavedRun& run, const OptimizerConfig& optimizer, double lr_factor);

/// The version of the checkpoint's `run` entry.
constexpr std::int64_t kRunVersion = 1;

}  // namespace ckpt::train
