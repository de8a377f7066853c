#include <fmt/core.h>

#include "ckpt/pack.h"
#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string input;
  std::string output;
  std::string base;
  UnpackOptions unpack;
};

Status run_unpack(Settings settings, const Command& command) {
  if (settings.output.empty()) {
    std::filesystem::path name = settings.input;
    if (name.extension() != kPackExtension) {
      throw Error(Fault::usage,
                  fmt::format("{}: its name does not end in {}, so -o FILE is required",
                              settings.input, kPackExtension));
    }
    settings.output = name.replace_extension();
  }
  settings.unpack.base = settings.base;
  settings.unpack.run = command.run_options();
  const std::uint64_t size = unpack(settings.input, settings.output, settings.unpack);
  if (command.json()) print_json({{"output", settings.output}, {"original_bytes", size}});
  print_summary(fmt::format("wrote {}: {}", settings.output, human_bytes(size)));
  return kYes;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-unpack", "Get back the very bytes that ckpt-pack was given.");
  command.argument("PACK", settings.input, "The pack");
  command.option("-o,--output", "FILE", settings.output,
                 "The file to write (default: PACK without .ckz)");
  command.flag("-f,--force", settings.unpack.replace, "Replace an existing FILE");
  command.option("--base", "CKPT", settings.base, "A delta's base, if it is not beside the pack");
  return command.run(argc, argv, [&] { return run_unpack(settings, command); });
}
