#include "session.h"

#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include "ckpt/text.h"
#include "core/fail.h"
#include "program/shapes.h"
#include "run/identity.h"

namespace ckpt::train {
namespace {

constexpr std::int64_t kUsualBatch = 32;

std::optional<Program> program_if_named(const std::filesystem::path& file, at::Device device) {
  return file.empty() ? std::nullopt : std::optional<Program>(std::in_place, file, device);
}

void check_fit_to_validate(const Program& program, bool is_named_for_it) {
  const Effects& effects = program.effects();
  // A model may draw numbers by design, but only its author knows that.
  if (effects.trains.empty() && (is_named_for_it || !effects.draws_masks)) return;
  throw Error(
      Fault::usage,
      fmt::format("{}: it is in training mode, so validation would run {}", program.archive().file,
                  effects.trains.empty() ? "its random masks" : effects.trains),
      {is_named_for_it
           ? "export it in eval mode, where the model must turn that off"
           : "set model.eval_program to an export in eval mode; ckpt-export writes NAME.eval.pt2"});
}

void choose_best_metric(Config& config, const Task& task) {
  std::vector<std::string> metrics = task.val ? task.metric_names() : std::vector<std::string>();
  metrics.insert(metrics.end(), {"train_loss", "none"});
  std::string& best = config.train.best_metric;
  if (best.empty()) best = metrics.front();
  if (std::ranges::count(metrics, best) == 0) {
    fail(Fault::usage, "{}: train.best_metric must be one of {}, not {}", config.file,
         fmt::join(metrics, ", "), best);
  }
  std::string& mode = config.train.best_mode;
  const bool is_loss = best.find("loss") != std::string::npos;
  // Such a figure is one that the program returns, and only its author knows.
  if (mode.empty() && !is_loss && best.starts_with("val_")) {
    fail(Fault::usage, "{}: set train.best_mode to min or max for {}", config.file, best);
  }
  if (mode.empty()) mode = is_loss ? "min" : "max";
}

std::unique_ptr<Task> task_for(Config& config, const Archive& program,
                               const Archive& eval_program) {
  DataConfig& data = config.data;
  if (!data.batch_size) data.batch_size = nearest_batch(program, kUsualBatch);
  if (!data.val_batch_size) data.val_batch_size = nearest_batch(eval_program, *data.batch_size);
  const auto make_task = config.task == "loss"        ? loss_task
                         : config.task == "detection" ? detection_task
                                                      : classification_task;
  std::unique_ptr<Task> task = make_task(config, program, eval_program);
  choose_best_metric(config, *task);
  return task;
}

Sampler sampler_for(const Config& config, const Program& program, const Task& task,
                    const Group& group) {
  Sampler sampler{task.train->size(),
                  *config.data.batch_size,
                  group.rank(),
                  group.size(),
                  config.train.accumulate,
                  config.data.shuffle,
                  static_cast<std::uint64_t>(config.train.seed)};
  const auto cannot_take = [&](std::int64_t size) {
    return !accepts_batch(program.archive(), size) ||
           (size == 1 && program.effects().needs_two_samples);
  };
  sampler.drops_tail =
      config.data.drop_last || std::ranges::any_of(sampler.tail_batch_sizes(), cannot_take);
  return sampler;
}

/// Threads that share a small tensor mostly wait for each other, and far longer on a busy machine.
/// The count changes the rounding, so it follows from sizes and never from timing.
void limit_threads(const Archive& program, const Dataset& data, std::int64_t batch_size) {
  constexpr double kElementsForAThread = 8192;
  const Sample first;
  const Tensors sample = data.load({&first, 1}, {}).tensors;
  const Port& input = program.inputs.front();
  const at::Tensor* given = find_named(sample, input.name);
  if (given == nullptr) return;
  const auto elements = [](const Shape& shape) {
    return static_cast<double>(element_count(shape).value_or(0));
  };
  double weights = 0;
  double all = 0;
  for (const StoredWeight& weight : program.weights) weights += elements(weight.tensor.shape);
  for (const auto& value : program.graph.example_shapes) all += elements(value.second);
  const double growth =
      static_cast<double>(given->numel() * batch_size) / std::max(1.0, elements(input.example));
  const double mean =
      (weights + (all - weights) * growth) / static_cast<double>(program.graph.nodes.size() + 1);
  at::set_num_threads(static_cast<int>(
      std::clamp<double>(mean / kElementsForAThread + 1, 1, at::get_num_threads())));
}

void check_ranks_agree(const Identity& identity, Group& group) {
  std::string own;
  for (const auto& [key, value] : identity) own += fmt::format("\n{}={}\n", key, printable(value));
  const std::string first = group.broadcast(own);
  for (const auto& [key, value] : identity) {
    if (first.find(fmt::format("\n{}={}\n", key, printable(value))) == std::string::npos) {
      fail(Fault::usage, "rank {} differs from rank 0 in {}", group.rank(), key);
    }
  }
}

}  // namespace

Session::Session(const Options& options, Config given, const Placement& placement)
    : options(options),
      placement(placement),
      config(std::move(given)),
      device(options.device, options.threads, placement, config.train),
      group(placement, device),
      reporter(placement.rank == 0, options.json),
      folder(options.output_dir),
      program(config.model.program, device.id()),
      eval_program(program_if_named(config.model.eval_program, device.id())),
      task(task_for(config, program.archive(), validation_program().archive())),
      sampler(sampler_for(config, program, *task, group)),
      schedule{config.schedule, config.train.epochs, sampler.epoch_steps()},
      model(program, config, device.id()),
      ema(options.eval_only ? TrainConfig() : config.train, model),
      identity(identity_of(config)) {
  if (task->val) {
    check_fit_to_validate(validation_program(), eval_program.has_value());
    model.bind(validation_program(), model.tensors());
  } else if (options.eval_only) {
    fail(Fault::usage, "{}: --eval-only needs data.val", config.file);
  }
  if (!options.eval_only) {
    if (sampler.epoch_samples() == 0) {
      fail(Fault::usage, "{}: it has {}, too few for one batch of {} on {}",
           config.data.train.string(), counted(sampler.dataset_size, "sample"), sampler.batch_size,
           counted(group.size(), "rank"));
    }
    optimizer.emplace(config, model, device.id());
    if (options.threads == 0 && !options.dry_run) {
      limit_threads(program.archive(), *task->train, sampler.batch_size);
    }
  }
  identity.insert({{"model.program", program.archive().digest},
                   {"data.train", task->train->digest()},
                   {"data.val", task->val ? task->val->digest() : "null"},
                   {kClassesKey, fingerprint(task->classes())},
                   {"ranks", std::to_string(group.size())},
                   {"device", c10::DeviceTypeName(device.id().type(), true)}});
  check_ranks_agree(identity, group);
}

double Session::lr_factor() const {
  return schedule.factor(progress.epoch * sampler.epoch_steps() +
                         sampler.steps_for(progress.samples));
}

void Session::introduce() {
  std::int64_t trained = 0;
  for (const at::Tensor& tensor : model.trained()) trained += tensor.numel();
  reporter.say(fmt::format(
      "training {} on {}, {}: {} of {} in each of {}", counted(trained, "parameter"),
      device.cuda() != nullptr ? device.id().str() : counted(at::get_num_threads(), "CPU thread"),
      counted(group.size(), "rank"), counted(sampler.epoch_steps(), "step"),
      counted(sampler.step_samples(), "sample"), counted(config.train.epochs, "epoch")));
  if (sampler.drops_tail && sampler.tail() > 0 && !config.data.drop_last) {
    reporter.warn(fmt::format(
        "each epoch leaves out its last {}, since the program cannot take so small a batch",
        counted(sampler.tail(), "sample")));
  }
  const auto sibling = std::filesystem::path(config.model.program).replace_extension(".eval.pt2");
  if (task->val && !eval_program && std::filesystem::exists(sibling)) {
    reporter.warn("validation runs the training graph; model.eval_program could name " +
                  sibling.string());
  }
  if (schedule.warmup() > static_cast<double>(config.train.epochs * sampler.epoch_steps())) {
    reporter.warn("the run ends before its warm-up does");
  }
  task->introduce(reporter);
  reporter.file("config.resolved.json", resolved_text(config));
  reporter.file("command.txt", options.command + "\n");
  reporter.file("model_summary.txt", model.summary());
  reporter.log("command: " + options.command);
}

}  // namespace ckpt::train
