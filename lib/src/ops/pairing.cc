#include "ops/pairing.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

namespace ckpt {

Pairing pair_by_path(const std::vector<Entry>& before, const std::vector<Entry>& after) {
  Pairing pairing;
  // Two checkpoints of one model have the same order, and then need no index.
  const auto same = [](const Entry& a, const Entry& b) {
    return a.route == b.route && a.path == b.path;
  };
  const auto [first_a, first_b] = std::ranges::mismatch(before, after, same);
  for (auto a = before.begin(), b = after.begin(); a != first_a; ++a, ++b) {
    pairing.pairs.emplace_back(&*a, &*b);
  }

  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_multimap<std::string_view, const Entry*> unpaired(after.end() - first_b,
                                                                        &memory);
  for (auto b = first_b; b != after.end(); ++b) unpaired.emplace(b->path, &*b);
  const std::span<const Entry> rest(first_a, before.end());
  std::vector<const Entry*> partners(rest.size());
  for (const bool by_route : {true, false}) {
    for (std::size_t i = 0; i < rest.size(); ++i) {
      if (partners[i] != nullptr) continue;
      const auto [begin, end] = unpaired.equal_range(rest[i].path);
      const auto found = std::find_if(
          begin, end, [&](const auto& b) { return !by_route || b.second->route == rest[i].route; });
      if (found == end) continue;
      partners[i] = found->second;
      unpaired.erase(found);
    }
  }
  for (std::size_t i = 0; i < rest.size(); ++i) {
    if (partners[i] != nullptr) pairing.pairs.emplace_back(&rest[i], partners[i]);
    if (partners[i] == nullptr) pairing.removed.push_back(&rest[i]);
  }
  for (const auto& [path, entry] : unpaired) pairing.added.push_back(entry);
  std::ranges::sort(pairing.added);
  return pairing;
}

}  // namespace ckpt
