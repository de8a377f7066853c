#pragma once

#include <unordered_map>

#include "ckpt/value.h"

namespace ckpt {

/// Whether changing one in place would change the other.
inline bool are_aliases(const TensorNode& a, const TensorNode& b) {
  return &a == &b || a.tensor.is_alias_of(b.tensor);
}

/// Finds, among some tensors, the one that another is an exact alias of.
class AliasIndex {
 public:
  /// The number of the tensor that `node` is an alias of, to read or to change; `number` if it is
  /// new.
  std::size_t& add(const TensorNode& node, std::size_t number) {
    if (std::size_t* known = find(node)) return *known;
    return members_.emplace(hash(node), Member{&node, number})->second.number;
  }

  std::size_t* find(const TensorNode& node) {
    const auto [begin, end] = members_.equal_range(hash(node));
    for (auto member = begin; member != end; ++member) {
      if (are_aliases(*member->second.node, node)) return &member->second.number;
    }
    return nullptr;
  }

 private:
  struct Member {
    const TensorNode* node;
    std::size_t number;
  };

  static std::size_t hash(const TensorNode& node) {
    const void* owner = node.special ? static_cast<const void*>(&node) : node.tensor.storage.get();
    return std::hash<const void*>()(owner) * 31 + node.tensor.offset;
  }

  std::unordered_multimap<std::size_t, Member> members_;
};

}  // namespace ckpt
