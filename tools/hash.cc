#include "ckpt/hash.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/terminal.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::vector<std::string> inputs;
  std::string algorithm = "xxh128";
  std::string saved_lines;
  bool tensors = false;
  HashOptions hash;
};

/// A name and its hash, which is `-` for a tensor that has none.
struct Line {
  std::string hex;
  std::string name;
};

std::vector<Line> lines_for(const std::string& input, bool tensors, const HashOptions& options) {
  const Checkpoint checkpoint = open(input);
  if (!tensors) return {{digest_of(checkpoint, options).hex(), input}};
  std::vector<Line> lines;
  for (TensorHash& each : hash_tensors(checkpoint, options)) {
    lines.push_back({each.hash ? each.hash->hex() : "-", std::move(each.path)});
  }
  return lines;
}

Status print_hashes(const Settings& settings, bool json) {
  Status status = kYes;
  JsonArray array;
  const auto print = [&](const std::string& input) {
    for (const Line& line : lines_for(input, settings.tensors, settings.hash)) {
      if (!json) {
        // With several files, a tensor is named as the argument that would select it.
        const bool names_file = settings.tensors && settings.inputs.size() > 1;
        print_output(fmt::format("{}  {}\n", line.hex,
                                 printable(names_file ? input + ":" + line.name : line.name)));
        continue;
      }
      Json record{{"file", input}};
      if (settings.tensors) record["path"] = line.name;
      record.update({{"algorithm", settings.algorithm},
                     {"digest", line.hex == "-" ? Json() : Json(line.hex)}});
      array.add(record);
    }
    if (output_is_terminal()) flush_output();
    return kYes;
  };
  for (const std::string& input : settings.inputs) {
    status = std::max(status, guarded([&] { return print(input); }));
  }
  if (json) array.close();
  return status;
}

std::vector<Line> read_saved_lines(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path);
  std::istream& in = path == "-" ? std::cin : file;
  if (!in) {
    throw Error(Fault::io,
                fmt::format("{}: cannot open: {}", path, std::generic_category().message(errno)));
  }
  std::vector<Line> lines;
  std::string text;
  for (std::size_t number = 1; std::getline(in, text); ++number) {
    text.erase(0, utf8_mark_size(text, path + ": it"));
    if (text.ends_with('\r')) text.pop_back();
    text.erase(0, text.find_first_not_of(" \t"));
    if (text.empty() || text.starts_with('#')) continue;
    const std::string hex = lower_case(text.substr(0, text.find_first_of(" \t")));
    const bool is_hash = (hex.size() == 32 || hex.size() == 64) &&
                         hex.find_first_not_of("0123456789abcdef") == std::string::npos;
    if ((!is_hash && hex != "-") || text.size() < hex.size() + 2) {
      throw Error(Fault::usage,
                  fmt::format("{}: line {} is not a digest and a name", path, number));
    }
    const bool has_mode = text[hex.size() + 1] == ' ' || text[hex.size() + 1] == '*';
    lines.push_back({hex, from_printable(text.substr(hex.size() + (has_mode ? 2 : 1)))});
  }
  if (lines.empty()) throw Error(Fault::usage, path + ": it has no lines to check");
  return lines;
}

Status check_hashes(const Settings& settings, bool json) {
  if (settings.inputs.size() != (settings.tensors ? 1 : 0)) {
    throw Error(Fault::usage,
                "-c takes no checkpoint, or with --tensors the one that its lines are about");
  }
  const std::vector<Line> saved = read_saved_lines(settings.saved_lines);
  const auto options_for = [&](const Line& line) {
    HashOptions options = settings.hash;
    options.algorithm = line.hex.size() == 64 ? Algorithm::sha256 : Algorithm::xxh128;
    return options;
  };
  std::multimap<std::string, std::string> tensors;
  if (settings.tensors) {
    const Line& longest =
        *std::ranges::max_element(saved, {}, [](const Line& line) { return line.hex.size(); });
    for (Line& line : lines_for(settings.inputs.front(), true, options_for(longest))) {
      tensors.emplace(std::move(line.name), std::move(line.hex));
    }
  }
  const auto check = [&](Line line) {
    // Spaces that an editor left at the end are not part of the name, unless that name exists.
    const bool exists =
        settings.tensors ? tensors.contains(line.name) : std::filesystem::exists(line.name);
    if (!exists) line.name.erase(line.name.find_last_not_of(" \t") + 1);
    if (!settings.tensors) {
      return lines_for(line.name, false, options_for(line)).front().hex == line.hex ? kYes : kNo;
    }
    const auto [begin, end] = tensors.equal_range(line.name);
    return std::any_of(begin, end, [&](const auto& actual) { return actual.second == line.hex; })
               ? kYes
               : kNo;
  };

  Status worst = kYes;
  std::size_t failures = 0;
  JsonArray array;
  for (const Line& line : saved) {
    const Status status = guarded([&] { return check(line); });
    worst = std::max(worst, status);
    failures += status == kYes ? 0 : 1;
    if (json) {
      array.add({{settings.tensors ? "path" : "file", line.name},
                 {"ok", status == kYes && line.hex == "-" ? Json() : Json(status == kYes)}});
    } else {
      print_output(fmt::format("{}: {}\n", printable(line.name),
                               status == kYes
                                   ? line.hex == "-" ? "unchecked" : coloured("OK", Colour::green)
                                   : coloured("FAILED", Colour::red)));
    }
  }
  if (json) array.close();
  if (failures > 0) {
    print_warning(fmt::format("{} of {} did not match", failures, counted(saved.size(), "line")));
  }
  return worst;
}

Status hash(Settings settings, const Command& command) {
  settings.hash.algorithm = settings.algorithm == "sha256" ? Algorithm::sha256 : Algorithm::xxh128;
  settings.hash.run = command.run_options();
  if (!settings.saved_lines.empty()) return check_hashes(settings, command.json());
  if (settings.inputs.empty()) {
    throw Error(Fault::usage, "CKPT is required", {"try ckpt-hash --help"});
  }
  return print_hashes(settings, command.json());
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-hash",
                             "Print a digest of each checkpoint's tensors, whatever its format.");
  command.arguments("CKPT", settings.inputs, "The checkpoints", false);
  command.flag("--normalize", settings.hash.normalize,
               "Hash only the weights, without wrapper prefixes");
  command.flag("--tensors", settings.tensors, "Print the plain hash of each tensor's bytes");
  command.flag("--numpy", settings.hash.numpy, "Count numpy arrays as tensors");
  command.choice("--algo", {"xxh128", "sha256"}, settings.algorithm,
                 "xxh128 (the default) or sha256");
  command.option("-c,--check", "FILE", settings.saved_lines,
                 "Check the lines saved in FILE, or - for standard input");
  return command.run(argc, argv, [&] { return hash(settings, command); });
}
