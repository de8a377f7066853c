#include "ckpt/error.h"
#include "ckpt/text.h"
#include "options.h"
#include "support/command.h"

namespace ckpt::train {
namespace {

struct Settings {
  std::string config;
  std::vector<std::string> overrides;
  std::string seed;
  bool use_amp = false;
  Options options;
};

void describe(cli::Command& command, Settings& settings) {
  Options& options = settings.options;
  LaunchOptions& launch = options.launch;
  command.option("-c,--config", "CONFIG", settings.config, "The settings, as YAML or JSON");
  command.option("-o,--output-dir", "DIR", options.output_dir,
                 "Write the run here, or resume the one here");
  command.option("-t,--tuning", "CKPT", options.tuning, "Start from these weights");
  command.option("-r,--resume", "CKPT", options.resume,
                 "Resume the run that saved this checkpoint");
  command.option("-u,--update", "KEY=VALUE", settings.overrides, "Override a setting");
  command.option("--allow-change", "KEY", options.allowed_changes,
                 "Resume although this setting has changed");
  command.option("--seed", "N", settings.seed, "Set train.seed");
  command.flag("--use-amp", settings.use_amp, "Train in mixed precision");
  command.option("--device", "NAME", options.device, "auto (the default), cpu, cuda or cuda:N");
  command.option("--nproc", "N", launch.processes, "Start N ranks on this machine");
  command.option("--nnodes", "N", launch.nodes, "Train on N machines");
  command.option("--node-rank", "N", launch.node_rank, "This machine's number, from 0", 0);
  command.option("--master-addr", "HOST", launch.master_address, "The address of machine 0");
  command.option("--master-port", "PORT", launch.master_port, "The port on which the ranks meet");
  command.option("--timeout", "SECONDS", launch.timeout_seconds,
                 "Wait so long for other ranks (default: 1800)");
  command.option("--auto-retry", "N", launch.retries, "After a crash, resume up to N times", 0);
  command.flag("--dry-run", options.dry_run,
               "Check the config, the data and the weights, and write nothing");
  command.flag("--profile", options.profile, "Show where a step's time goes, and write nothing");
  command.flag("--eval-only", options.eval_only, "Print the figures on the validation set");
}

cli::Status run(Settings& settings) {
  const Options& options = settings.options;
  const auto require = [](bool holds, const std::string& complaint) {
    if (!holds) throw Error(Fault::usage, complaint, {"try ckpt-train --help"});
  };
  const int modes = int{options.dry_run} + int{options.profile} + int{options.eval_only};
  require(!settings.config.empty(), "-c CONFIG is required");
  require(modes <= 1, "give only one of --dry-run, --profile and --eval-only");
  require(modes == 1 || !options.output_dir.empty(), "--output-dir DIR is required");
  if (!settings.seed.empty()) settings.overrides.push_back("train.seed=" + settings.seed);
  Config config = read_config(settings.config, settings.overrides);
  if (settings.use_amp && config.train.amp == "off") config.train.amp = "auto";
  return static_cast<cli::Status>(launch(
      options.launch, [&](const Placement& placement) { run_rank(options, config, placement); }));
}

}  // namespace
}  // namespace ckpt::train

extern "C" int ckpt_train_main(int argc, char** argv) {
  ckpt::train::Settings settings;
  for (int i = 0; i < argc; ++i) {
    settings.options.command += (i > 0 ? " " : "") + ckpt::shell_quoted(argv[i]);
  }
  ckpt::cli::Command command("ckpt-train",
                             "Fine-tune an exported PyTorch model, with exact resume.");
  ckpt::train::describe(command, settings);
  return command.run(argc, argv, [&] {
    settings.options.json = command.json();
    settings.options.threads = command.run_options().threads;
    return ckpt::train::run(settings);
  });
}
