#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/graft.h"
#include "ckpt/weights.h"
#include "ops/fits.h"

/// The weight sets on the two sides of a graft, with the options that choose keys applied.
namespace ckpt {

/// `text` as a prefix: normalized, and with its dot. A trailing `*` is dropped.
std::string as_prefix(std::string_view text);

/// Whether `set` is at `path` or below it.
bool is_within(const WeightSet& set, std::string_view path);
/// False if `--only` names other sets.
bool is_open(const WeightSet& set, const GraftOptions& options);

struct Target {
  Target(WeightSet weights, const std::string& owner, const GraftOptions& options);

  /// Where a normalized key is in `set.tensors`.
  std::optional<std::size_t> find(std::string_view key) const;
  std::string path_of(std::size_t tensor) const {
    return join_path(set.path, set.tensors[tensor].path);
  }
  bool has_match(const std::string& glob) const;
  /// `*` and all, for messages.
  std::string glob_for(std::string_view prefix) const {
    return join_path(set.path, std::string(prefix) + "*");
  }

  WeightSet set;
  /// Normalized, in the order of `set.tensors`.
  std::vector<std::string> keys;
  std::vector<ShapedKey> shaped;
  /// Whether `--leave` names it.
  std::vector<bool> left;
  bool is_open = true;

 private:
  bool matches(const std::vector<std::string>& globs, std::size_t tensor) const;

  std::unordered_map<std::string_view, std::size_t> index_;
};

struct Donor {
  Donor(const Checkpoint& checkpoint, const GraftOptions& options, const RunOptions& run);

  /// Whether `--include` and `--exclude` would let through a key, given as the donor would spell
  /// it.
  bool admits(const std::string& raw_key) const;
  bool has_match(const std::string& glob) const;

  std::string name;
  WeightSet set;
  /// Normalized and stripped, in the order of `set.tensors`.
  std::vector<std::string> keys;
  std::vector<bool> chosen;
  /// The evidence for inference: the chosen keys, and all of them.
  std::vector<ShapedKey> shaped;
  std::vector<ShapedKey> all_shaped;
  /// The values of `--strip` that some key has.
  std::vector<std::string> strips_used;

 private:
  bool matches(const std::vector<std::string>& globs, const std::string& raw_key) const;
  std::string stripped(const std::string& raw_key, std::string* strip_used = nullptr) const;

  const GraftOptions* options_;
  /// What stands before a key in its whole path.
  std::string above_;
};

}  // namespace ckpt
