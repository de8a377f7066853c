#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/run.h"
#include "ckpt/value.h"

namespace ckpt {

enum class Format {
  torch_zip,
  torch_legacy,
  torch_tar,
  torchscript,
  torch_export,
  plain_pickle,
  safetensors,
  shards,
  distributed
};
std::string_view name(Format format);

/// What was learned about the file beside its values.
struct Origin {
  Format format = Format::torch_zip;
  std::string file;
  /// The files that hold the weights, if `file` is a directory or an index.
  std::vector<std::filesystem::path> members;
  /// The subtree that was selected, if any.
  std::string selection;
  /// Whether the payload has checksums.
  bool has_crc = false;
  /// Every class and function that loading the file in Python would import.
  std::set<std::string> globals;
  /// The recipe that `merge` recorded, as JSON, or null.
  SourcePtr recipe;
  /// All that the file means: its structure, then each storage in order.
  std::vector<SourcePtr> content;
  /// The records that are not part of `content`.
  std::vector<SourcePtr> other_records;
};

/// An object graph with lazy tensors. Operations change it in place, so it cannot be copied.
class Checkpoint {
 public:
  /// Holds None.
  Checkpoint();
  Checkpoint(Checkpoint&&) = default;
  Checkpoint& operator=(Checkpoint&&) = default;

  /// Its address is stable, also across moves.
  Value& root() const { return *root_; }
  Arena& arena() const { return *arena_; }
  /// Lets this checkpoint hold values of `other`, and outlive it.
  void borrow_from(const Checkpoint& other) const { arena_->keep_alive(other.arena_); }
  /// `FILE` or `FILE:PATH`, for messages.
  std::string name() const;

  Origin origin;
  /// The `__metadata__` of a safetensors file, without the recipe.
  std::map<std::string, std::string> metadata;

 private:
  std::shared_ptr<Arena> arena_;
  Value* root_;
};

/// Splits `FILE:PATH`. The path is empty if a file has the whole name.
std::pair<std::string, std::string> split_argument(const std::string& argument);

/// Reads the metadata of `FILE`, which may be a directory, or of the subtree `FILE:PATH` if no file
/// has that literal name. The format is told from the content. Nothing in the file is executed.
Checkpoint open(const std::string& argument);

/// `open` for each argument, side by side.
std::vector<Checkpoint> open_all(const std::vector<std::string>& arguments,
                                 const RunOptions& run = {});

/// Narrows `checkpoint` to the value at `path`. A path that ends within the keys of a state dict
/// selects the keys that begin with it, and strips it from them.
void select(Checkpoint& checkpoint, const std::string& path);

/// Runs `job` with `checkpoint` narrowed as by `select`, and puts what it leaves back in its place.
void within(Checkpoint& checkpoint, const std::string& path, const std::function<void()>& job);

struct SaveOptions {
  /// Whether an existing file may be replaced.
  bool replace = false;
  /// `torch_zip` or `safetensors`, in place of `format_for` the name.
  std::optional<Format> format;
  RunOptions run;
};

/// safetensors for that extension, otherwise PyTorch's zip.
Format format_for(const std::filesystem::path& path);

/// Writes `checkpoint` durably, whole or not at all. The same checkpoint gives the same bytes.
/// For safetensors it must be a flat dict of dense tensors: see `keep_one_weight_set`.
void save(const Checkpoint& checkpoint, const std::filesystem::path& path,
          const SaveOptions& options = {});

/// Writes a flat dict of dense tensors as a Hugging Face directory, whole or not at all:
/// safetensors files with up to `shard_bytes` of data, their index, and `companions`, from name to
/// content. Of a directory that it replaces, all but the old safetensors weights and those files is
/// kept.
void save_shards(const Checkpoint& checkpoint, const std::filesystem::path& directory,
                 std::uint64_t shard_bytes, const std::map<std::string, SourcePtr>& companions = {},
                 const SaveOptions& options = {});

}  // namespace ckpt
