#include "config/config.h"

#include "config/fields.h"
#include "detection/fields.h"

namespace ckpt::train {
namespace {

constexpr double kTiny = 1e-6;

template <typename Fields>
void describe(Fields& field, ImageConfig& image) {
  field("data.image_size", image.size, {.least = 1, .most = 16384, .lengths = {1, 2}});
  field("data.mean", image.mean, {.least = -1, .most = 1, .lengths = {1, 3}});
  field("data.std", image.std, {.least = kTiny, .lengths = {1, 3}});
  field("data.interpolation", image.interpolation, {.choices = {"bilinear", "bicubic"}});
  field("data.crop_scale", image.crop_scale, {.least = kTiny, .most = 1, .lengths = {2}});
  field("data.crop_ratio", image.crop_ratio, {.least = kTiny, .lengths = {2}});
  field("data.flip", image.flip);
}

template <typename Fields>
void describe(Fields& field, DataConfig& data) {
  field("data.batch_size", data.batch_size, {.least = 1});
  field("data.val_batch_size", data.val_batch_size, {.least = 1, .shapes_result = false});
  field("data.shuffle", data.shuffle);
  field("data.drop_last", data.drop_last);
  field("data.workers", data.workers, {.most = 256, .shapes_result = false});
}

template <typename Fields>
void describe(Fields& field, OptimizerConfig& optimizer) {
  field("optimizer.name", optimizer.name, {.choices = {"adamw", "sgd", "lion"}});
  if (optimizer.name == "adamw") {
    field.preset(optimizer.weight_decay, 0.01);
    field.preset(optimizer.betas, {0.9, 0.999});
    field("optimizer.eps", optimizer.eps);
  }
  if (optimizer.name == "lion") {
    field.preset(optimizer.lr, 1e-4);
    field.preset(optimizer.betas, {0.9, 0.99});
  }
  if (optimizer.name == "sgd") {
    field("optimizer.momentum", optimizer.momentum, {.most = 1});
    field("optimizer.nesterov", optimizer.nesterov);
  } else {
    field("optimizer.betas", optimizer.betas, {.most = 0.9999999, .lengths = {2}});
  }
  field("optimizer.lr", optimizer.lr);
  field("optimizer.weight_decay", optimizer.weight_decay);
  field.list("optimizer.groups", optimizer.groups);
  for (std::size_t i = 0; i < optimizer.groups.size(); ++i) {
    const std::string prefix = fmt::format("optimizer.groups.{}.", i);
    field(prefix + "match", optimizer.groups[i].match, {.is_required = true});
    field(prefix + "lr", optimizer.groups[i].lr);
    field(prefix + "weight_decay", optimizer.groups[i].weight_decay);
  }
}

template <typename Fields>
void describe(Fields& field, ScheduleConfig& schedule) {
  field("schedule.name", schedule.name, {.choices = {"constant", "cosine", "step", "multistep"}});
  field("schedule.warmup_steps", schedule.warmup_steps);
  field("schedule.warmup_epochs", schedule.warmup_epochs);
  field("schedule.warmup_start", schedule.warmup_start, {.most = 1});
  if (schedule.name == "cosine") field("schedule.min_lr_ratio", schedule.min_lr_ratio, {.most = 1});
  if (schedule.name == "step") {
    field("schedule.step_size", schedule.step_size, {.least = 1, .is_required = true});
  }
  if (schedule.name == "multistep") {
    field("schedule.milestones", schedule.milestones, {.is_required = true});
  }
  if (schedule.name.ends_with("step")) field("schedule.gamma", schedule.gamma);
}

template <typename Fields>
void describe(Fields& field, TrainConfig& train, const ScheduleConfig& schedule) {
  const Rule free{.shapes_result = false};
  const Rule free_count{.least = 1, .shapes_result = false};
  // More epochs only add to a run, unless its schedule spans them all.
  field("train.epochs", train.epochs,
        {.least = 1, .is_required = true, .shapes_result = schedule.name == "cosine"});
  field("train.seed", train.seed, {.most = 1e15});
  field("train.accumulate", train.accumulate, {.least = 1, .most = 65536});
  field("train.clip_norm", train.clip_norm);
  field("train.clip_value", train.clip_value);
  field("train.ema_decay", train.ema_decay, {.most = 1});
  field("train.ema_warmup_steps", train.ema_warmup_steps);
  field("train.amp", train.amp,
        {.choices = {"off", "auto", "bfloat16", "float16", "false", "true"}});
  field("train.tf32", train.tf32);
  field("train.channels_last", train.channels_last);
  field("train.deterministic", train.deterministic, free);
  field("train.cuda_graph", train.cuda_graph, free);
  field("train.eval_every", train.eval_every, free_count);
  field("train.eval_weights", train.eval_weights, {.choices = {"ema", "model"}});
  field("train.best_metric", train.best_metric);
  field("train.best_mode", train.best_mode, {.choices = {"min", "max"}});
  field("train.save_every_epochs", train.save_every_epochs, free_count);
  field("train.save_every_steps", train.save_every_steps, free);
  field("train.keep", train.keep, free_count);
  field("train.log_every", train.log_every, free_count);
}

template <typename Fields>
void describe(Fields& field, Config& config) {
  field("task", config.task,
        {.choices = {"loss", "classification", "detection"}, .is_required = true});
  field("model.program", config.model.program, {.is_required = true});
  field("model.eval_program", config.model.eval_program);
  field("model.freeze", config.model.freeze);
  field("model.reinit", config.model.reinit);
  if (config.task == "detection") {
    describe(field, config.detection, config.data);
  } else {
    field("data.train", config.data.train, {.is_required = true});
    field("data.val", config.data.val);
  }
  describe(field, config.data);
  if (config.task != "loss") describe(field, config.data.image);
  if (config.task == "classification") {
    field("data.val_crop", config.data.image.val_crop, {.least = kTiny, .most = 1});
    field("loss.label_smoothing", config.loss.label_smoothing, {.most = 1});
  }
  describe(field, config.optimizer);
  describe(field, config.schedule);
  describe(field, config.train, config.schedule);
}

void check_combinations(const Config& config) {
  const auto require = [&](bool holds, std::string_view complaint) {
    if (!holds) fail(Fault::usage, "{}: {}", config.file, complaint);
  };
  const ImageConfig& image = config.data.image;
  require(!config.optimizer.nesterov || config.optimizer.momentum > 0,
          "optimizer.nesterov needs an optimizer.momentum");
  require(config.schedule.warmup_steps == 0 || config.schedule.warmup_epochs == 0,
          "give schedule.warmup_steps or schedule.warmup_epochs, not both");
  require(config.train.clip_norm == 0 || config.train.clip_value == 0,
          "give train.clip_norm or train.clip_value, not both");
  require(std::ranges::is_sorted(image.crop_scale) && std::ranges::is_sorted(image.crop_ratio),
          "data.crop_scale and data.crop_ratio go from the least to the most");
}

FieldWriter written(Config config) {
  FieldWriter writer;
  describe(writer, config);
  return writer;
}

}  // namespace

Config read_config(const std::string& file, const std::vector<std::string>& overrides) {
  Document document(file);
  for (const std::string& assignment : overrides) document.apply_override(assignment);
  Config config{.file = file};
  FieldReader reader(document, file);
  describe(reader, config);
  reader.finish();
  check_combinations(config);
  // YAML 1.1 libraries turn `off` into `false`.
  if (config.train.amp == "false") config.train.amp = "off";
  if (config.train.amp == "true") config.train.amp = "auto";
  return config;
}

std::string resolved_text(const Config& config) {
  return FieldWriter::text_of(written(config).document, 2) + "\n";
}

Identity identity_of(const Config& config) { return written(config).identity; }

}  // namespace ckpt::train
