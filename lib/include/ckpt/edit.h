#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/convert.h"
#include "ckpt/diff.h"

namespace ckpt {

/// An option of ckpt-edit(1), without its dashes: `{"select", {"head.*", "0", "1,5"}}`.
struct Edit {
  std::string name;
  std::vector<std::string> arguments;
};

struct EditKind {
  std::string_view name;
  /// A placeholder for each argument.
  std::vector<std::string_view> parameters;
  std::string_view summary;
};
std::vector<EditKind> edit_kinds();

/// Reads a JSON list of edits, each a list of its name and its arguments.
std::vector<Edit> read_edits(const std::filesystem::path& file);

struct EditReport {
  std::vector<Remark> remarks;
  std::vector<std::string> warnings;
  /// An edit of keys made a pickled module into its state dict.
  bool flattened_module = false;
  /// What a dry run would change.
  std::vector<Change> changes;
};

/// Applies `edits` in order to the subtree at `path`, or to everything. They rewrite the graph and
/// move no data. If one throws, the checkpoint is left half edited.
EditReport apply_edits(Checkpoint& checkpoint, const std::vector<Edit>& edits,
                       const RunOptions& run = {}, const std::string& path = "");

struct EditOptions {
  /// Where to write, unless `in_place`. With `FILE:PATH`, it gets only that subtree.
  std::filesystem::path output;
  bool replace = false;
  bool in_place = false;
  bool dry_run = false;
  RunOptions run;
};

/// Opens `argument`, applies `edits` and saves the result.
EditReport edit(const std::string& argument, const std::vector<Edit>& edits,
                const EditOptions& options);

}  // namespace ckpt
