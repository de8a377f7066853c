#include "ckpt/salvage.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ckpt/tree.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "formats/readers.h"
#include "io/file.h"
#include "io/pass.h"

namespace ckpt {
namespace {

Checkpoint open_what_is_left(const std::string& argument) {
  try {
    return open(argument);
  } catch (const Error& error) {
    const auto [name, path] = split_argument(argument);
    if (error.fault() != Fault::damaged || std::filesystem::is_directory(name)) throw;
    const SourcePtr file = open_file(name);
    if (file->size() < 4 || peek(*file, 0, 4) != "PK\3\4") {
      throw Error(error.fault(), error.what(), {"only a PyTorch zip can be salvaged"});
    }
    Checkpoint checkpoint;
    checkpoint.origin.file = name;
    naming(name, [&] { read_cut_zip(file, checkpoint); });
    select(checkpoint, path);
    return checkpoint;
  }
}

std::vector<Tensor> data_of(Value value) {
  if (value.storage() != nullptr) return {as_tensor(*value.storage())};
  return value.tensor() != nullptr ? parts(*value.tensor()) : std::vector<Tensor>();
}

/// The tensors and storages of a tree that cannot be read in full.
class Losses {
 public:
  Losses(Value& root, const RunOptions& run) {
    std::vector<Item> storages;
    std::unordered_map<const Source*, std::vector<Value>> users;
    for_each_data_slot(root, [&](const Value& slot) {
      for (const Tensor& part : data_of(slot)) {
        std::vector<Value>& known = users[part.storage->bytes.get()];
        if (known.empty()) storages.push_back({part.storage->bytes});
        known.push_back(slot);
      }
    });
    const Pass pass(std::move(storages));
    pass.run(run, Pass::drain, [&](std::size_t item, const Error& error) {
      for (const Value& user : std::exchange(users[pass.items()[item].first.get()], {})) {
        causes_[user.identity()] = error.what();
      }
    });
  }

  /// Null unless `value` is lost.
  const std::string* cause(Value value) const {
    const auto found = causes_.find(value.identity());
    return found == causes_.end() ? nullptr : &found->second;
  }

 private:
  std::unordered_map<const void*, std::string> causes_;
};

/// Lists keep their length, so that no tensor takes the index of another.
void remove_lost(Value& root, const Losses& losses) {
  for_each_slot(root, [&](Value& slot) {
    if (losses.cause(slot) != nullptr) slot = Value();
    if (slot.object() == nullptr) return;
    std::erase_if(slot.object()->entries, [&](const Object::Entry& entry) {
      return losses.cause(entry.key) != nullptr || losses.cause(entry.value) != nullptr;
    });
  });
}

}  // namespace

Checkpoint salvage(const std::string& argument, std::vector<Remark>& remarks,
                   const RunOptions& run) {
  Checkpoint checkpoint = open_what_is_left(argument);
  const Losses losses(checkpoint.root(), run);
  std::vector<Entry> entries = list_values(checkpoint.root());
  const std::vector<Entry> hidden = hidden_tensors(entries);
  std::erase_if(entries, [](const Entry& entry) { return entry.node() == nullptr; });
  entries.insert(entries.end(), hidden.begin(), hidden.end());

  std::size_t lost = 0;
  bool keeps_data = false;
  for (const Entry& entry : entries) {
    const std::string* cause = losses.cause(*entry.slot);
    if (cause == nullptr) {
      keeps_data |= entry.node() == nullptr || entry.node()->tensor.numel() > 0;
      continue;
    }
    remarks.push_back({"lost", entry.path, repr(*entry.slot) + ": " + *cause});
    ++lost;
  }
  if (lost > 0 && !keeps_data) {
    fail(Fault::damaged, "{}: nothing can be salvaged: no tensor is whole", checkpoint.name());
  }
  if (checkpoint.origin.format == Format::torch_zip && !checkpoint.origin.has_crc) {
    remarks.push_back({"unchecked", checkpoint.name(),
                       "it has no CRCs, so only the lengths of its tensors are known to be right"});
  }
  remove_lost(checkpoint.root(), losses);
  return checkpoint;
}

}  // namespace ckpt
