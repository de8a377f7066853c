#include "ckpt/convert.h"

#include <algorithm>

#include "ckpt/salvage.h"
#include "ckpt/text.h"
#include "ckpt/tree.h"
#include "support/changes.h"
#include "support/command.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string input;
  std::string output;
  std::string dtype;
  std::string shard_size;
  bool salvage = false;
  ConvertOptions convert;
};

Checkpoint salvaged(const Settings& settings, std::vector<Remark>& remarks) {
  std::error_code ignored;
  if (std::filesystem::equivalent(split_argument(settings.input).first, settings.output, ignored)) {
    throw Error(Fault::usage,
                settings.output + ": salvaging over its own file would lose the rest of it");
  }
  return salvage(settings.input, remarks, settings.convert.run);
}

Status run_convert(Settings settings, const Command& command) {
  if (settings.output.empty()) {
    throw Error(Fault::usage, "-o OUT is required", {"try ckpt-convert --help"});
  }
  ConvertOptions& options = settings.convert;
  options.run = command.run_options();
  if (!settings.dtype.empty()) options.cast = floating_dtype(settings.dtype);
  if (!settings.shard_size.empty()) options.shard_bytes = parse_size(settings.shard_size);
  std::vector<Remark> remarks;
  Checkpoint checkpoint = settings.salvage ? salvaged(settings, remarks) : open(settings.input);
  std::ranges::move(convert(checkpoint, settings.output, options), std::back_inserter(remarks));
  command.json() ? print_json({{"output", settings.output}, {"remarks", json_of(remarks)}})
                 : print_remarks(remarks);
  std::string summary = summary_of_writing(settings.output, remarks);
  if (settings.salvage) {
    summary += "; " + counted(list_tensors(checkpoint.root()).size(), "tensor") + " recovered, " +
               std::to_string(std::ranges::count(remarks, "lost", &Remark::kind)) + " lost";
  }
  print_summary(summary);
  return kYes;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-convert",
                             "Rewrite any checkpoint as PyTorch's zip or as safetensors.");
  command.argument("CKPT", settings.input, "The checkpoint");
  command.output_options(settings.output, settings.convert.replace);
  command.option("--cast", "DTYPE", settings.dtype, "Cast the floating weights");
  command.option("--shard-size", "SIZE", settings.shard_size,
                 "Write a Hugging Face directory with shards of up to SIZE");
  command.flag("--weights-only", settings.convert.weights_only,
               "Make it load under torch.load(weights_only=True)");
  command.flag("--salvage", settings.salvage,
               "Recover the whole tensors of a PyTorch zip that is cut short or damaged");
  return command.run(argc, argv, [&] { return run_convert(settings, command); });
}
