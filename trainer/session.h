#pragma once

#include <memory>
#include <optional>

#include "config/config.h"
#include "device.h"
#include "distributed/group.h"
#include "model.h"
#include "optim/ema.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"
#include "options.h"
#include "run/folder.h"
#include "run/reporter.h"
#include "tasks/task.h"

namespace ckpt::train {

/// The parts of a run on one rank. Making them checks the config against the program and the data.
struct Session {
  Session(const Options& options, Config config, const Placement& placement);

  const Program& validation_program() const { return eval_program ? *eval_program : program; }
  /// The schedule's, for the next step.
  double lr_factor() const;
  /// Says what is about to be trained, and writes the files that describe the run.
  void introduce();

  const Options& options;
  const Placement& placement;
  Config config;
  Device device;
  Group group;
  Reporter reporter;
  RunFolder folder;
  Program program;
  std::optional<Program> eval_program;
  std::unique_ptr<Task> task;
  Sampler sampler;
  Schedule schedule;
  Model model;
  Ema ema;
  /// Nothing if the model is only evaluated.
  std::optional<Optimizer> optimizer;
  Identity identity;
  Progress progress;
};

}  // namespace ckpt::train
