#pragma once

#include <filesystem>
#include <functional>
#include <unordered_set>
#include <vector>

#include "ckpt/weights.h"

/// Changes to the graph that several operations make.
namespace ckpt {

/// Dense `data` with what `old` had around it: Parameter, subclass, attributes.
TensorNode dressed_like(const TensorNode& old, TensorNode data);

/// Replaces each of `entries`, which are dense, by `change` of it. Aliases among them stay aliases.
void replace_tensors(Arena& arena, const std::vector<Entry>& entries,
                     const std::function<Tensor(const Entry&)>& change);

/// Takes the values in `slots` out of their containers. In a module they become None.
void remove_values(Checkpoint& checkpoint, const std::unordered_set<const Value*>& slots);

/// Gives its own containers to each weight set that shares them with another, if `wants` it. The
/// tensors stay shared.
void unshare_weight_sets(Checkpoint& checkpoint,
                         const std::function<bool(const WeightSet&)>& wants);

/// Throws if writing a subtree to `output` would destroy the rest of the file that it is from.
void check_keeps_rest(const Checkpoint& checkpoint, const std::filesystem::path& output);

}  // namespace ckpt
