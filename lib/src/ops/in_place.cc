#include "ops/in_place.h"

#include <algorithm>

#include "ckpt/pack.h"
#include "ckpt/tree.h"
#include "core/fail.h"
#include "formats/hub_folder.h"
#include "io/output_file.h"
#include "io/temporaries.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const Origin& origin) {
  return fs::is_directory(origin.file) ? fs::path(origin.file) : parent_of(origin.file);
}

/// Whether the shards and their index are just the files that `save_shards` would replace.
bool has_usual_names(const Origin& origin) {
  if (origin.members.empty()) return false;
  const fs::path folder = folder_of(origin);
  const std::string stem = hub::weights_stem(origin.members.front().filename());
  const fs::path index = folder / (stem + ".safetensors.index.json");
  if (stem.empty() || !fs::exists(index) ||
      !(fs::is_directory(origin.file) || fs::equivalent(origin.file, index))) {
    return false;
  }
  std::vector<fs::path> usual;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors" &&
        hub::weights_stem(entry.path().filename()) == stem) {
      usual.push_back(entry);
    }
  }
  std::ranges::sort(usual);
  return std::ranges::equal(usual, origin.members, [](const fs::path& a, const fs::path& b) {
    return fs::equivalent(a, b);
  });
}

}  // namespace

void check_in_place(const Checkpoint& checkpoint, const EditReport& report) {
  const Origin& origin = checkpoint.origin;
  const auto refuse = [&](std::string_view why) {
    fail(Fault::usage, "{}: -i {}; use -o", origin.file, why);
  };
  if (is_pack(origin.file) || std::ranges::any_of(origin.members, is_pack)) {
    refuse("does not rewrite a pack, since deltas may rest on it");
  }
  if (report.flattened_module) refuse("would replace the pickled module by its state dict");
  switch (origin.format) {
    case Format::shards:
      if (!has_usual_names(origin)) {
        refuse(
            "rewrites only safetensors shards that have their usual names, and no others beside "
            "them");
      }
      [[fallthrough]];
    case Format::safetensors:
      if (std::ranges::any_of(list_values(checkpoint.root()),
                              [](const Entry& entry) { return entry.node() == nullptr; })) {
        refuse("cannot store anything but tensors in safetensors");
      }
      return;
    case Format::torch_zip:
    case Format::torch_legacy:
    case Format::torch_tar:
      if (!checkpoint.metadata.empty()) refuse("cannot store __metadata__ in PyTorch's format");
      return;
    default: refuse(fmt::format("cannot write its format ({})", name(origin.format)));
  }
}

void save_in_place(Checkpoint& checkpoint, EditReport& report, const RunOptions& run) {
  const Origin& origin = checkpoint.origin;
  if (origin.format == Format::shards) {
    std::uint64_t largest = 0;
    for (const fs::path& shard : origin.members) {
      largest = std::max<std::uint64_t>(largest, fs::file_size(shard));
    }
    convert(checkpoint, folder_of(origin), {.shard_bytes = largest, .replace = true, .run = run});
    return;
  }
  const Format format =
      origin.format == Format::safetensors ? Format::safetensors : Format::torch_zip;
  if (format != origin.format) {
    report.warnings.push_back(fmt::format("{} is now in PyTorch's zip format", origin.file));
  }
  const bool is_folder = !origin.members.empty();
  const SourcePtr config =
      is_folder ? hub::updated_config(checkpoint, hub::companions_of(origin)) : nullptr;
  save(checkpoint, is_folder ? origin.members.front() : fs::path(origin.file),
       {.replace = true, .format = format, .run = run});
  if (config) write_file(folder_of(origin) / "config.json", read_all(config), true);
}

}  // namespace ckpt
