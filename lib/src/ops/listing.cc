#include "ckpt/listing.h"

#include <algorithm>
#include <unordered_map>

#include "ckpt/limits.h"
#include "ckpt/weights.h"
#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt {

std::vector<Entry> matching(const Checkpoint& checkpoint, std::vector<Entry> entries,
                            const std::vector<std::string>& globs) {
  const auto matches = [&](const std::string& text) {
    return std::ranges::any_of(globs,
                               [&](const std::string& glob) { return glob_matches(glob, text); });
  };
  std::vector<const Value*> by_key;
  for (const WeightSet& set : find_weight_sets(checkpoint.root())) {
    for (const Entry& entry : set.tensors) {
      if (!set.path.empty() && matches(entry.path)) by_key.push_back(entry.slot);
    }
  }
  std::ranges::sort(by_key);
  std::erase_if(entries, [&](const Entry& entry) {
    return !std::ranges::binary_search(by_key, entry.slot) && !matches(entry.path);
  });
  return entries;
}

std::uint64_t data_bytes(const TensorNode& node) {
  if (!node.special) return node.tensor.nbytes();
  std::uint64_t bytes = 0;
  for (const Tensor& part : parts(node)) bytes += part.nbytes();
  return bytes;
}

void Totals::add(const TensorNode& node) {
  ++tensors;
  parameters += node.tensor.numel();
  bytes += data_bytes(node);
}

std::vector<Totals> subtree_totals(const std::vector<Entry>& entries, std::size_t depth) {
  struct Branch {
    Totals totals;
    std::vector<std::size_t> children;
  };
  std::vector<Branch> branches(1);
  std::unordered_map<std::string_view, std::size_t> branch_at;
  for (const Entry& entry : entries) {
    if (entry.node() == nullptr) continue;
    std::size_t parent = 0;
    keys::for_each_cut(entry.path, [&](std::string_view prefix, std::string_view rest) {
      const std::size_t level = branches[parent].totals.depth + 1;
      if (level > depth || (entry.path == "." && parent != 0)) return;
      // Each level repeats all above it.
      if (level > limits::kNesting) {
        fail(Fault::unsupported, "a path has more than {} segments; give --depth",
             limits::kNesting);
      }
      const std::string_view path =
          std::string_view(entry.path)
              .substr(
                  0, entry.path == "." ? 1 : prefix.size() + std::min(rest.size(), rest.find('.')));
      const auto [found, is_new] = branch_at.try_emplace(path, branches.size());
      if (is_new) {
        branches[parent].children.push_back(branches.size());
        branches.push_back({{std::string(path), level}});
      }
      parent = found->second;
      branches[parent].totals.add(*entry.node());
    });
  }
  std::vector<Totals> ordered;
  for (std::vector<std::size_t> stack{0}; !stack.empty();) {
    Branch& branch = branches[stack.back()];
    stack.pop_back();
    if (branch.totals.depth > 0) ordered.push_back(std::move(branch.totals));
    stack.insert(stack.end(), branch.children.rbegin(), branch.children.rend());
  }
  return ordered;
}

}  // namespace ckpt
