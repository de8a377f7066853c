#include <nlohmann/json.hpp>

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"
#include "core/fail.h"
#include "formats/hub_folder.h"
#include "formats/writers.h"
#include "io/output_directory.h"
#include "io/overwrite_guard.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

/// In order, and a tensor that is larger than a shard gets one of its own.
std::vector<std::vector<Entry>> split(std::vector<Entry> entries, std::uint64_t shard_bytes) {
  std::vector<std::vector<Entry>> shards(1);
  std::uint64_t used = 0;
  for (Entry& entry : entries) {
    const std::uint64_t bytes = entry.node()->tensor.nbytes();
    if (used + bytes > shard_bytes && !shards.back().empty()) {
      shards.emplace_back();
      used = 0;
    }
    used += bytes;
    shards.back().push_back(std::move(entry));
  }
  return shards;
}

/// Exchanging any other directory would unsettle whoever works in it, for no gain.
void check_is_model_folder(const fs::path& directory) {
  if (!fs::is_directory(directory) || fs::is_empty(directory) ||
      fs::exists(directory / "config.json")) {
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (!hub::weights_stem(entry.path().filename()).empty()) return;
  }
  fail(Fault::usage, "{}: the directory has files but no model, so it is not replaced",
       directory.string());
}

}  // namespace

void save_shards(const Checkpoint& checkpoint, const fs::path& directory, std::uint64_t shard_bytes,
                 const std::map<std::string, SourcePtr>& companions, const SaveOptions& options) {
  if (options.replace) check_is_model_folder(directory);
  OutputDirectory output(directory, options.replace);
  const auto shards = split(
      naming(directory.string(), [&] { return safetensors_entries(checkpoint); }), shard_bytes);
  const Origin& origin = checkpoint.origin;
  std::string stem = hub::weights_stem(
      (origin.members.empty() ? fs::path(origin.file) : origin.members.front()).filename());
  if (stem.empty()) stem = "model";

  nlohmann::json weight_map = nlohmann::json::object();
  std::uint64_t total = 0;
  for (std::size_t number = 0; number < shards.size(); ++number) {
    const std::string name = shards.size() == 1 ? stem + ".safetensors"
                                                : fmt::format("{}-{:05}-of-{:05}.safetensors", stem,
                                                              number + 1, shards.size());
    Checkpoint shard;
    shard.metadata = checkpoint.metadata;
    shard.root() = shard.arena().object(Object::Form::dict);
    for (const Entry& entry : shards[number]) {
      shard.root().object()->add(shard.arena(), entry.path, *entry.slot);
      weight_map[entry.path] = name;
      total += entry.node()->tensor.nbytes();
    }
    save(shard, output.staging() / name, {.run = options.run});
  }
  if (shards.size() > 1) {
    const nlohmann::json index{{"metadata", {{"total_size", total}}},
                               {"weight_map", std::move(weight_map)}};
    write_file(output.staging() / (stem + ".safetensors.index.json"), index.dump(2) + "\n", false);
  }
  for (const auto& [name, bytes] : companions) {
    write_file(output.staging() / name, read_all(bytes), false);
  }
  const auto keeps = [&](const std::string& name) {
    return hub::weights_stem(name) != stem || name.find(".safetensors") == std::string::npos;
  };
  OverwriteGuard guard(directory);
  guard.watch(origin.content);
  guard.commit([&] { output.commit(keeps); });
}

}  // namespace ckpt
