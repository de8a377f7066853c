#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.h"

namespace ckpt {

/// A value and where it stands in the tree.
struct Entry {
  /// Keys and indices joined by dots; `.` for the root. Two values can share one.
  std::string path;
  /// Tells apart the ways to spell one dotted path: `"a.b"` or `"a"` then `"b"`, `0` or `"0"`.
  std::uint64_t route = 0;
  Value* slot = nullptr;

  /// Null unless the value is a tensor.
  TensorNode* node() const { return slot->tensor(); }
};

/// Whether `value` is a pickled `nn.Module`.
bool is_module(Value value);

/// Whether paths lead into `value`: a dict, list or tuple of any class, or a module.
bool is_container(Value value);

/// Visits a container's children with their keys or indices. Those of a module are the ones that
/// its `state_dict()` would visit.
void for_each_child(Value container, const std::function<void(Value key, Value& child)>& visit);

/// A key as a path shows it.
std::string key_text(Value key);
std::string join_path(std::string_view parent, std::string_view child);

/// What a walk does after visiting a value.
enum class Walk { enter, skip };

/// Visits `root` and everything that has a path below it, in file order, but no container within
/// itself. The entry lasts only for the call, and its path is empty for the root.
void walk(Value& root, const std::function<Walk(const Entry&)>& visit);

/// The tensors that have a path.
std::vector<Entry> list_tensors(Value& root);

/// Tensors and all other values. An empty container, or a sequence of scalars, is one value.
std::vector<Entry> list_values(Value& root);

/// The tensors and storages in and inside the other ones of `values`, each under the path of the
/// first value, by path, that holds it.
std::vector<Entry> hidden_tensors(const std::vector<Entry>& values);

/// A numeric numpy array as a tensor, which is valid while the value is.
std::optional<Tensor> as_numpy_array(Value value);

/// Shell-style matching in which `*` also matches dots, and `@(a|b)` either one. A text always
/// matches itself.
bool glob_matches(const std::string& glob, const std::string& text);

}  // namespace ckpt
