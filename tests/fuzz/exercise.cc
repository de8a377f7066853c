#include "exercise.h"

#include <fcntl.h>

#include <cstdlib>
#include <stdexcept>
#include <unordered_set>

#include "ckpt/convert.h"
#include "ckpt/diff.h"
#include "ckpt/error.h"
#include "ckpt/hash.h"
#include "ckpt/listing.h"
#include "ckpt/verify.h"
#include "core/bytes.h"
#include "io/file.h"
#include "io/temporaries.h"

namespace ckpt::fuzz {
namespace {

const RunOptions kOneThread{.threads = 1};

struct ScratchFolder {
  ScratchFolder() { require(::mkdtemp(path.data()) != nullptr, "a scratch folder can be made"); }
  ~ScratchFolder() { remove_tree(path); }

  std::string path = std::filesystem::temp_directory_path() / "ckpt-fuzz-XXXXXX";
};

/// The limits let a small file ask for more honest work than a fuzzer can wait for.
bool is_small(Value& root) {
  constexpr std::uint64_t kMostValues = 5000;
  constexpr std::uint64_t kMostBytes = 1 << 20;
  std::uint64_t values = 0;
  std::uint64_t bytes = 0;
  walk(root, [&](const Entry& entry) {
    bytes += entry.path.size() + (entry.node() != nullptr ? data_bytes(*entry.node()) : 0);
    return ++values > kMostValues ? Walk::skip : Walk::enter;
  });
  for_each_data_slot(root, [&](const Value& slot) {
    if (slot.tensor() != nullptr) bytes += data_bytes(*slot.tensor());
  });
  return values <= kMostValues && bytes <= kMostBytes;
}

void list(const Checkpoint& checkpoint) {
  for (const Entry& entry : list_values(checkpoint.root())) {
    require(!(type_name(*entry.slot) + repr(*entry.slot)).empty(), "every value has a text");
  }
  const std::vector<Entry> tensors = list_tensors(checkpoint.root());
  subtree_totals(matching(checkpoint, tensors, {"*"}), 3);
  std::vector<Tensor> dense;
  for (const Entry& entry : tensors) {
    for (const Tensor& part : parts(*entry.node())) dense.push_back(part);
  }
  succeeds([&] { statistics(dense, kOneThread); });
}

/// Protocol 2 spells such a class as a call. Unless it is called in turn, it reads back as that,
/// which shows in a digest if it is a key or a tensor's class.
bool names_nested_class(Value& root) {
  std::unordered_set<const Value*> called;
  bool found = false;
  for_each_slot(root, [&](const Value& slot) {
    if (const Object* object = slot.object()) called.insert(&object->callable);
    found |= slot.global() != nullptr && slot.global()->name.find('.') != std::string_view::npos &&
             !called.contains(&slot);
  });
  return found;
}

void save_and_compare(const Checkpoint& checkpoint) {
  const std::string path = scratch_path("saved.pt");
  const Digest digest = digest_of(checkpoint, {.numpy = true, .run = kOneThread});
  save(checkpoint, path, {.replace = true, .run = kOneThread});
  try {
    const Checkpoint copy = open(path);
    require(digest_of(copy, {.numpy = true, .run = kOneThread}) == digest ||
                names_nested_class(checkpoint.root()),
            "a saved checkpoint has the same digest");
    succeeds([&] { diff(checkpoint, copy, {.run = kOneThread}); });
  } catch (const Error& error) {
    require(error.fault() != Fault::damaged,
            std::string("a saved checkpoint is sound, but ") + error.what());
  }
}

void convert_twice(Checkpoint& checkpoint) {
  succeeds([&] {
    convert(checkpoint, scratch_path("plain.pt"),
            {.cast = DType::bfloat16, .weights_only = true, .replace = true, .run = kOneThread});
  });
  succeeds([&] {
    convert(checkpoint, scratch_path("flat.safetensors"), {.replace = true, .run = kOneThread});
  });
}

}  // namespace

std::string scratch_path(const std::string& name) {
  static const ScratchFolder folder;
  return folder.path + "/" + name;
}

std::string scratch_file(const std::string& name, std::string_view bytes) {
  std::string path = scratch_path(name);
  // Truncating a file would make ext4 flush it on close.
  std::filesystem::remove(path);
  const Descriptor file(::open(path.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600), path);
  file.write_at(0, bytes_of(bytes));
  return path;
}

void require(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error(std::string("a broken promise: ").append(promise));
}

bool succeeds(const std::function<void()>& job) {
  try {
    job();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void exercise(Checkpoint& checkpoint) {
  if (!is_small(checkpoint.root())) return;
  list(checkpoint);
  succeeds([&] { save_and_compare(checkpoint); });
  convert_twice(checkpoint);
}

void exercise(const std::string& path) {
  Checkpoint checkpoint;
  try {
    checkpoint = open(path);
  } catch (const Error& error) {
    return require(std::string_view(error.what()).starts_with(scratch_path("")),
                   "an error names its file");
  }
  if (is_small(checkpoint.root())) succeeds([&] { verify(path, {.run = kOneThread}); });
  exercise(checkpoint);
}

}  // namespace ckpt::fuzz
