#include "formats/hub_folder.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "ckpt/tree.h"
#include "core/fail.h"
#include "formats/json_file.h"
#include "formats/readers.h"
#include "io/file.h"
#include "io/temporaries.h"

namespace ckpt {
namespace fs = std::filesystem;
namespace {

bool is_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

std::vector<std::string> files_matching(const fs::path& folder, const std::string& glob) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && glob_matches(glob, name) && !entry.is_directory()) {
      names.push_back(name);
    }
  }
  std::ranges::sort(names);
  return names;
}

/// In the order in which `from_pretrained` looks, and then whatever is the only one of its kind.
std::string weights_file_in(const fs::path& folder) {
  constexpr std::array kChoices{"@(|diffusion_pytorch_)model.safetensors",
                                "@(|diffusion_pytorch_)model.safetensors.index.json",
                                "@(|diffusion_)pytorch_model.bin",
                                "@(|diffusion_)pytorch_model.bin.index.json",
                                "*.index?(.*).json",
                                "*.safetensors",
                                "adapter_model.bin",
                                "*.@(bin|pt|pth|ckpt|pt2|pkl)",
                                "*.ckz"};
  for (const char* glob : kChoices) {
    const std::vector<std::string> names = files_matching(folder, glob);
    if (names.empty()) continue;
    if (glob_matches("*-+([0-9])-of-+([0-9]).*", names.front()) &&
        !glob_matches("*-of-*(0)1.*", names.front())) {
      fail(Fault::damaged, "it has shards, such as {}, but no index", names.front());
    }
    if (names.size() > 1) {
      throw Error(Fault::usage, "the directory holds several checkpoints; name one:", names);
    }
    return names.front();
  }
  if (!files_matching(folder, "*.distcp").empty()) {
    fail(Fault::damaged,
         "a distributed checkpoint without its .metadata, as an unfinished save leaves");
  }
  fail(Fault::usage, "the directory holds no checkpoint");
}

}  // namespace

void read_directory(const fs::path& directory, Checkpoint& into) {
  if (fs::exists(directory / ".metadata")) return read_distributed(directory, into);
  const fs::path file = directory / weights_file_in(directory);
  if (file.extension() == ".json") return naming(file.string(), [&] { read_shards(file, into); });
  const std::string name = std::exchange(into.origin.file, file);
  naming(file.string(), [&] { read_file(open_file(file), into); });
  into.origin.file = name;
  into.origin.members = {file};
}

namespace hub {

bool stays_within(const fs::path& folder, const fs::path& file) {
  const fs::path real_folder = fs::canonical(folder);
  const fs::path real = fs::weakly_canonical(file);
  if (is_under(real, real_folder)) return true;
  for (fs::path above = real.parent_path(); above.has_relative_path();
       above = above.parent_path()) {
    if (above.filename() == "blobs" && is_under(real_folder, above.parent_path())) return true;
  }
  return false;
}

std::string plain_name(const std::string& name) {
  if (name.find('/') == std::string::npos) return name;
  fs::path plain;
  for (const fs::path& part : fs::path(name)) {
    if (part != ".") plain /= part;
  }
  return plain;
}

fs::path member(const fs::path& folder, const std::string& name) {
  const fs::path relative(name);
  const bool climbs = relative.is_absolute() || name.find('\0') != std::string::npos ||
                      std::ranges::count(relative, fs::path("..")) > 0;
  std::error_code error;
  const bool exists = !climbs && fs::exists(folder / relative, error);
  if (error) {
    fail(error == std::errc::permission_denied ? Fault::io : Fault::damaged,
         "the shard {} cannot be found: {}", name, error.message());
  }
  if (climbs || !stays_within(folder, folder / relative)) {
    fail(Fault::damaged, "the shard {} leads outside the checkpoint's folder", name);
  }
  if (!exists) fail(Fault::damaged, "the shard {} is missing", name);
  return folder / relative;
}

std::string weights_stem(const std::string& name) {
  const std::string rest = "?(-+([0-9])-of-+([0-9])).@(safetensors|bin)?(.index.json)";
  if (glob_matches("?(pytorch_)model" + rest, name)) return "model";
  for (const char* stem : {"diffusion_pytorch_model", "adapter_model"}) {
    if (glob_matches(stem + rest, name)) return stem;
  }
  return "";
}

std::map<std::string, SourcePtr> companions_of(const Origin& origin) {
  const fs::path weights = origin.members.empty() ? fs::path(origin.file) : origin.members.front();
  if (origin.format != Format::shards && weights_stem(weights.filename()).empty()) return {};
  const fs::path folder = parent_of(weights);
  std::map<std::string, SourcePtr> files;
  const std::string known =
      "@(*config.json|tokenizer*.json|special_tokens_map.json|added_tokens.json|vocab.*|merges.txt|"
      "*.model|*.tiktoken|chat_template.*|"
      "normalizer.json|modeling_*.py|configuration_*.py|tokenization_*.py)";
  for (const std::string& name : files_matching(folder, known)) {
    if (stays_within(folder, folder / name)) files[name] = open_file(folder / name);
  }
  return files;
}

SourcePtr updated_config(const Checkpoint& checkpoint,
                         const std::map<std::string, SourcePtr>& companions) {
  std::set<DType> dtypes;
  for (const Entry& entry : list_tensors(checkpoint.root())) {
    if (is_floating(entry.node()->tensor.dtype)) dtypes.insert(entry.node()->tensor.dtype);
  }
  // No model computes in float8.
  if (!companions.contains("config.json") || dtypes.size() != 1 || width(*dtypes.begin()) == 1) {
    return nullptr;
  }
  using Json = nlohmann::ordered_json;
  return with_json<Json>(companions.at("config.json"), checkpoint.origin.file + ": config.json",
                         [&](const Json& old) {
                           Json json = old;
                           for (const char* key : {"dtype", "torch_dtype"}) {
                             if (json.contains(key) && json[key].is_string()) {
                               json[key] = name(*dtypes.begin());
                             }
                           }
                           return json == old ? nullptr : memory_source(json.dump(2) + "\n");
                         });
}

}  // namespace hub
}  // namespace ckpt
