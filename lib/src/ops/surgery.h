#pragma once

#include <filesystem>
#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ckpt/weights.h"

/// Changes to the graph that several operations make.
namespace ckpt {

/// Dense `data` with what `old` had around it: Parameter, subclass, attributes.
TensorNode dressed_like(const TensorNode& old, TensorNode data);

/// `replace_tensors` in several steps, whose entries are not tied to each other's.
class Succession {
 public:
  explicit Succession(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  void replace(const std::vector<Entry>& entries,
               const std::function<Tensor(const Entry&)>& change);
  /// Lets the objects follow.
  void finish();

 private:
  Checkpoint& checkpoint_;
  std::unordered_map<const TensorNode*, Value> successors_;
};

/// Replaces each of `entries`, which are dense, by `change` of it. Aliases among them stay aliases,
/// and an object that refers to one, such as a pickled optimizer, follows.
void replace_tensors(Checkpoint& checkpoint, const std::vector<Entry>& entries,
                     const std::function<Tensor(const Entry&)>& change);

/// Takes the values in `slots` out of their containers. In a module they become None.
void remove_values(Checkpoint& checkpoint, const std::unordered_set<const Value*>& slots);

/// Gives the value at `path` a place that no other path leads to, unless a module is what is
/// shared.
void unshare_place(Checkpoint& checkpoint, const std::string& path);

/// Gives its own containers to each weight set that shares them with another, if `wants` it. The
/// tensors stay shared.
void unshare_weight_sets(Checkpoint& checkpoint,
                         const std::function<bool(const WeightSet&)>& wants);

/// Throws if `output` holds more of the input than was selected, or is one of its several files.
void check_keeps_rest(const Checkpoint& checkpoint, const std::filesystem::path& output);

}  // namespace ckpt
