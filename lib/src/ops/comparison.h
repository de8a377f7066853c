#pragma once

#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ckpt/diff.h"
#include "ckpt/tree.h"
#include "ops/pairing.h"
#include "ops/scan.h"

namespace ckpt {

/// `float32 [2,3]` for a tensor, and `repr` for the rest.
std::string describe(Value value);

/// Compares values of any kind, looking inside opaque objects. It compares structure at once, and
/// all tensor data in one pass at the end. The values must outlive it.
class Comparison {
 public:
  explicit Comparison(ScanOptions options) : options_(options), scan_(options) {}

  void compare(const std::string& path, Value before, Value after);
  /// Compares what pickled modules at the same path have beside their state dicts.
  void compare_modules(Value& before, Value& after);
  /// Adds a change that the caller found.
  void note(Change change);
  /// Has the pass read a tensor, or bytes, that there is nothing to compare with.
  void read_only(const std::string& path, const TensorNode& node);
  void read_only(SourcePtr bytes);

  /// Whether there is a change whatever the data holds.
  bool has_certain_change() const { return !certain_.empty(); }

  /// Where these are set, they hear of each path that has such a thing. A path of `read_only` bytes
  /// is empty.
  std::function<void(const std::string& path, const NonFinite&)> on_non_finite;
  std::function<void(const std::string& path, const Error&)> on_damage;
  /// Hears of each tensor that was read and is no change.
  std::function<void(const std::string& path, std::uint64_t elements, const Distance&)> on_equal;

  /// The changes in the order of the calls. A damaged tensor is not among them. Without `run`, the
  /// data is not read and only the certain changes are given.
  std::vector<Change> finish(const std::optional<RunOptions>& run);

 private:
  /// The tensors of one path, whose results follow each other in the scan.
  struct Pending {
    std::string path;
    Range results;
    /// The change that is certain already, or the number of those before it.
    std::size_t certain = 0;
    bool is_certain = false;
    bool has_magnitudes = false;
    std::uint64_t elements = 0;
  };

  void compare_tensors(const std::string& path, const TensorNode& before, const TensorNode& after);
  void compare_objects(const std::string& path, Value before, Value after);
  void compare_items(const std::string& path, Value before, Value after, std::span<const Value> a,
                     std::span<const Value> b);
  void compare_entries(const std::string& path, const Object& before, const Object& after);
  bool equal_scalars(Value before, Value after) const;
  void note_value(const std::string& path, Value before, Value after);

  ScanOptions options_;
  Scan scan_;
  std::vector<Change> certain_;
  std::vector<Pending> pending_;
  /// Objects that are being compared or were; meeting them again adds nothing.
  std::set<std::pair<const void*, const void*>> seen_;
  std::size_t depth_ = 0;
};

}  // namespace ckpt
