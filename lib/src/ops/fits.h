#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ckpt/tree.h"

/// Key mapping by suffixes and shapes, for grafts and for finding renames.
namespace ckpt {

struct ShapedKey {
  std::string_view key;
  const Shape* shape = nullptr;
};

/// It points into `tensors`.
std::vector<ShapedKey> shaped_keys(const std::vector<Entry>& tensors);

/// How well keys fit targets when the prefix `from` is replaced by `to`. It points into the keys.
struct Fit {
  std::string_view from;
  std::string_view to;
  /// The keys that then name a target, and those of them that also have its shape.
  std::size_t names = 0;
  std::size_t shapes = 0;

  std::size_t score() const { return names + shapes; }
  /// False if it only repeats part of a fit with shorter prefixes.
  bool is_general() const;
  bool maps_like(const Fit& other) const { return from == other.from && to == other.to; }
};

/// Every fit whose `from` covers a fair share of the keys, best first: by score, and then by how
/// little it renames. Takes time linear in the keys and targets.
std::vector<Fit> find_fits(std::span<const ShapedKey> keys, std::span<const ShapedKey> targets);

/// The best general fit that matches a shape, and after it those that rival it.
std::vector<Fit> best_fits(std::span<const ShapedKey> keys, std::span<const ShapedKey> targets);

/// Whether the keys under `prefix` are more than the tensors of a single layer.
bool spans_layers(std::span<const ShapedKey> keys, std::string_view prefix);

/// Whether `other` is as plausible as `best`. Equal shapes alone do not make it so: the names that
/// `best` keeps are evidence too, unless a whole structure repeats under another name.
bool rivals(const Fit& other, const Fit& best, bool best_spans_layers);

}  // namespace ckpt
