#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ckpt::train {

/// A few values by name, in the order in which they are shown.
template <typename T>
using Named = std::vector<std::pair<std::string, T>>;

/// Null if it is not there.
template <typename List>
auto find_named(List& list, std::string_view name) {
  const auto found = std::ranges::find(list, name, &List::value_type::first);
  return found == list.end() ? nullptr : &found->second;
}

template <typename T>
std::vector<std::string> names_of(const Named<T>& list) {
  std::vector<std::string> names;
  names.reserve(list.size());
  for (const auto& item : list) names.push_back(item.first);
  return names;
}

using Metrics = Named<double>;

/// Adds each of `terms`, times `weight`, to the sum of its name.
inline void add_weighted(Metrics& sums, const Metrics& terms, double weight) {
  for (const auto& [name, value] : terms) {
    double* sum = find_named(sums, name);
    (sum != nullptr ? *sum : sums.emplace_back(name, 0).second) += value * weight;
  }
}

inline Metrics scaled(Metrics metrics, double factor, const std::string& prefix = "") {
  for (auto& [name, value] : metrics) {
    name.insert(0, prefix);
    value *= factor;
  }
  return metrics;
}

/// The exact bytes of rows of metrics, to pass between ranks.
std::string serialized(const std::vector<Metrics>& rows);
/// Row by row, the sums of what `serialized` made, added in order.
std::vector<Metrics> summed(const std::vector<std::string>& parts);

}  // namespace ckpt::train
