#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "detection/settings.h"

/// A run's settings. docs/config.md explains each; config.cc has their keys and their rules.
namespace ckpt::train {

struct ModelConfig {
  std::filesystem::path program;
  std::filesystem::path eval_program;
  std::vector<std::string> freeze;
  std::vector<std::string> reinit;
};

struct ImageConfig {
  /// Height and width, or one number for both. Empty means the program's.
  std::vector<std::int64_t> size;
  std::vector<double> mean{0.485, 0.456, 0.406};
  std::vector<double> std{0.229, 0.224, 0.225};
  std::string interpolation = "bilinear";
  /// Empty means no random crop.
  std::vector<double> crop_scale;
  std::vector<double> crop_ratio{3.0 / 4, 4.0 / 3};
  std::optional<double> val_crop;
  bool flip = false;
};

struct DataConfig {
  std::filesystem::path train;
  std::filesystem::path val;
  /// For each rank. Left out, they depend on the program, and start-up fills them in.
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> val_batch_size;
  bool shuffle = true;
  bool drop_last = false;
  std::optional<std::int64_t> workers;
  ImageConfig image;
};

struct LossConfig {
  double label_smoothing = 0;
};

struct GroupConfig {
  std::vector<std::string> match;
  std::optional<double> lr;
  std::optional<double> weight_decay;
};

struct OptimizerConfig {
  std::string name = "adamw";
  double lr = 1e-3;
  double weight_decay = 0;
  std::vector<double> betas;
  double eps = 1e-8;
  double momentum = 0;
  bool nesterov = false;
  std::vector<GroupConfig> groups;
};

struct ScheduleConfig {
  std::string name = "constant";
  std::int64_t warmup_steps = 0;
  double warmup_epochs = 0;
  double warmup_start = 0.01;
  double min_lr_ratio = 0;
  std::int64_t step_size = 0;
  std::vector<std::int64_t> milestones;
  double gamma = 0.1;
};

struct TrainConfig {
  std::int64_t epochs = 0;
  std::int64_t seed = 0;
  std::int64_t accumulate = 1;
  /// For these three, 0 means off.
  double clip_norm = 0;
  double clip_value = 0;
  double ema_decay = 0;
  double ema_warmup_steps = 0;
  std::string amp = "off";
  bool tf32 = true;
  bool channels_last = false;
  bool deterministic = false;
  bool cuda_graph = true;
  std::int64_t eval_every = 1;
  std::string eval_weights = "ema";
  /// Empty means the task's own choice.
  std::string best_metric;
  /// `min` or `max`. Empty means what the name says.
  std::string best_mode;
  std::int64_t save_every_epochs = 1;
  std::int64_t save_every_steps = 0;
  std::int64_t keep = 3;
  std::int64_t log_every = 20;
};

struct Config {
  /// For messages.
  std::string file;
  std::string task;
  ModelConfig model;
  DataConfig data;
  LossConfig loss;
  DetectionConfig detection;
  OptimizerConfig optimizer;
  ScheduleConfig schedule;
  TrainConfig train;
};

/// Reads YAML or JSON, and applies `KEY=VALUE` overrides in order.
Config read_config(const std::string& file, const std::vector<std::string>& overrides);

/// Every setting, as JSON that `read_config` takes.
std::string resolved_text(const Config& config);

/// What decides a run's result, by key. A run is resumed only under the same.
using Identity = std::map<std::string, std::string>;

/// The settings' part of it. Files are left out, since only their content matters.
Identity identity_of(const Config& config);

}  // namespace ckpt::train
