#include "ckpt/convert.h"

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
  ConvertOptions convert;
};

Status run_convert(Settings settings, const Command& command) {
  if (settings.output.empty()) {
    throw Error(Fault::usage, "-o OUT is required", {"try ckpt-convert --help"});
  }
  ConvertOptions& options = settings.convert;
  options.run = command.run_options();
  if (!settings.dtype.empty()) options.cast = floating_dtype(settings.dtype);
  if (!settings.shard_size.empty()) options.shard_bytes = parse_size(settings.shard_size);
  Checkpoint checkpoint = open(settings.input);
  const std::vector<Remark> remarks = convert(checkpoint, settings.output, options);
  command.json() ? print_json({{"output", settings.output}, {"remarks", json_of(remarks)}})
                 : print_remarks(remarks);
  print_summary(summary_of_writing(settings.output, remarks));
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
  return command.run(argc, argv, [&] { return run_convert(settings, command); });
}
