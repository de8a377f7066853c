#include <set>
#include <unordered_map>

#include "formats/graph_limits.h"
#include "formats/hub_folder.h"
#include "formats/json_file.h"
#include "formats/readers.h"
#include "io/file.h"
#include "io/temporaries.h"

namespace ckpt {

void read_shards(const std::filesystem::path& index, Checkpoint& into) {
  using ShardOf = std::unordered_map<std::string, std::string>;
  ShardOf unseen = with_json(open_file(index), "the shard index", [](const nlohmann::json& json) {
    if (!json.contains("weight_map")) {
      fail(Fault::damaged, "not a checkpoint, but JSON text with no weight_map");
    }
    return json["weight_map"].get<ShardOf>();
  });
  std::set<std::string> names;
  for (auto& [key, shard] : unseen) names.insert(shard = hub::plain_name(shard));
  for (const std::string& name : names) {
    into.origin.members.push_back(hub::member(parent_of(index), name));
  }

  into.root() = into.arena().object(Object::Form::dict);
  std::set<std::string_view> seen;
  GraphCheck all_shards;
  auto name = names.begin();
  for (const std::filesystem::path& path : into.origin.members) {
    const Checkpoint shard = read_member(read_file, open_file(path), path, into);
    into.borrow_from(shard);
    if (shard.origin.format != Format::safetensors) {
      all_shards.add(shard.root(), shard.origin.content.front()->size());
    }
    into.metadata.insert(shard.metadata.begin(), shard.metadata.end());
    const Object* state = shard.root().object();
    if (state == nullptr) fail(Fault::damaged, "the shard {} is not a state dict", *name);
    // Loaders also take what a shard has beyond the index.
    for (const Object::Entry& entry : state->entries) {
      if (!entry.key.is_string()) fail(Fault::damaged, "the shard {} is not a state dict", *name);
      const auto listed = unseen.find(std::string(entry.key.text()));
      if ((listed != unseen.end() && listed->second != *name) ||
          !seen.insert(entry.key.text()).second) {
        continue;
      }
      if (listed != unseen.end()) unseen.erase(listed);
      into.root().object()->entries.push_back(entry);
    }
    ++name;
  }
  if (!unseen.empty()) {
    fail(Fault::damaged, "the index puts {} in {}, which does not have it", unseen.begin()->first,
         unseen.begin()->second);
  }
  into.origin.format = Format::shards;
}

}  // namespace ckpt
