#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/edit.h"
#include "ckpt/weights.h"

namespace ckpt {

/// One entry of a state dict, as the edits of keys see it.
struct Keyed {
  std::string key;
  Value value;
  /// The key that it had, or that it was made from.
  std::string old_key;
  /// False for what only lies beside the weights, such as the epoch of a flat checkpoint.
  bool is_weight = true;
  /// The key as the dict had it, which need not be a string. Set for what is not a weight.
  std::optional<Value> stored_key;
};

using Renamer = std::function<std::string(const std::string&)>;

/// What the edits work on, and the steps that they share. Their errors name neither the file nor
/// the edit: `apply_edits` does that.
class Editor {
 public:
  Editor(Checkpoint& edited, const RunOptions& options) : checkpoint(edited), run(options) {}

  /// The values that `glob` matches, but none that lies within another. Throws if there is none.
  std::vector<Entry> values_matching(const std::string& glob);
  /// Sees to it that changing what `glob` matches changes no other path, or else warns.
  void separate(const std::string& glob);

  /// Replaces each tensor that `glob` matches. Those that it does not match stay, tied or not.
  void change_tensors(const std::string& glob,
                      const std::function<Tensor(const Tensor&, const std::string& path)>& change);

  /// Lets `change` rewrite the entries of each weight set; it returns whether it did. `_metadata`
  /// follows the keys, and `rename` says what becomes of the prefix of a module that has none.
  bool change_keys(const std::function<bool(const WeightSet&, std::vector<Keyed>&)>& change,
                   const Renamer& rename);
  /// Returns whether any key changed.
  bool rename_keys(const Renamer& rename);

  void remove(const std::vector<Entry>& entries);

  /// Notes that the weights of `set` no longer have the number, order or shapes that they had.
  void note_moved(const WeightSet& set);

  Checkpoint& checkpoint;
  const RunOptions& run;
  EditReport report;
  bool moved_weights = false;
  bool renamed_weights = false;
  /// The weight set that an EMA was promoted to.
  std::optional<std::string> promoted;

 private:
  void store(const WeightSet& set, const std::vector<Keyed>& entries, const Renamer& rename);
  void note_moved(const std::vector<Entry>& entries);
};

/// The arguments of each are those that `edit_kinds` lists.
namespace edits {

using Arguments = std::vector<std::string>;

void normalize(Editor& editor, const Arguments& arguments);
void strip_prefix(Editor& editor, const Arguments& arguments);
void add_prefix(Editor& editor, const Arguments& arguments);
void rename(Editor& editor, const Arguments& arguments);
void fit(Editor& editor, const Arguments& arguments);

void keep(Editor& editor, const Arguments& arguments);
void drop(Editor& editor, const Arguments& arguments);
void wrap(Editor& editor, const Arguments& arguments);
void set(Editor& editor, const Arguments& arguments);
void only_weights(Editor& editor, const Arguments& arguments);
void promote_ema(Editor& editor, const Arguments& arguments);
void shrink(Editor& editor, const Arguments& arguments);

void cast(Editor& editor, const Arguments& arguments);
void select(Editor& editor, const Arguments& arguments);
void pad(Editor& editor, const Arguments& arguments);
void pad_mean(Editor& editor, const Arguments& arguments);
void transpose(Editor& editor, const Arguments& arguments);
void reshape(Editor& editor, const Arguments& arguments);
void resize_pos_embed(Editor& editor, const Arguments& arguments);
void in_channels(Editor& editor, const Arguments& arguments);

/// These two take GROUPS as an optional third argument.
void split(Editor& editor, const Arguments& arguments);
void fuse(Editor& editor, const Arguments& arguments);

/// Each throws unless `text` is what it reads.
std::int64_t integer(std::string_view text, std::int64_t least = INT64_MIN);
/// Negative ones count from the end.
std::size_t dimension(std::string_view text, const Tensor& tensor, const std::string& path);
std::vector<std::string> split_at(char separator, std::string_view text);

}  // namespace edits
}  // namespace ckpt
