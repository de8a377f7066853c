#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"

namespace ckpt {

/// A state dict. docs/graft.md says how they are told from other containers of tensors.
struct WeightSet {
  /// Empty for the top level.
  std::string path;
  Value* slot = nullptr;
  /// Their paths are the keys within the set.
  std::vector<Entry> tensors;
};

/// In file order. No tensor's path is in two of them.
std::vector<WeightSet> find_weight_sets(Value& root);

/// Null unless `value` is an optimizer or its state dict.
const Value* param_groups_of(Value value);

/// The weight set that was selected, or the only one, or one of several that are equal. Otherwise
/// it throws, listing them. With `Sameness::layout`, only keys and shapes have to be equal.
enum class Sameness { values, layout };
WeightSet one_weight_set(const Checkpoint& checkpoint, const RunOptions& run = {},
                         Sameness sameness = Sameness::values);

/// Makes `checkpoint` the flat dict of its one weight set. Returns the paths of what that
/// left out.
std::vector<std::string> keep_one_weight_set(Checkpoint& checkpoint, const RunOptions& run = {});

/// `key` without the prefixes that DDP, `torch.compile`, FSDP and activation checkpointing add.
std::string normalized_key(std::string_view key);

/// `tensors` under their normalized keys. Throws, naming `owner`, if two keys collide.
std::vector<Entry> normalized(std::vector<Entry> tensors, const std::string& owner);

/// Nests the root under `key`, which may be a dotted path.
void wrap(Checkpoint& checkpoint, const std::string& key);

}  // namespace ckpt
