#pragma once

#include <deque>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/blend.h"
#include "ops/comparison.h"
#include "ops/graft_sides.h"

namespace ckpt {

/// What every method of blending works on, and the steps that they share.
class Blending {
 public:
  Blending(Checkpoint& first, const std::vector<Checkpoint>& others, BlendOptions options,
           const GraftOptions& keys, const RunOptions& run);

  /// Whether `--include`, `--exclude` and `--leave` let through the tensor with these names.
  /// `spell` is called only if there is such an option.
  bool admits(const std::function<std::vector<std::string>()>& spell);
  /// The values of `--strip` and `--into` that apply, if any does.
  std::optional<Fit> stated_route(std::span<const ShapedKey> keys, const Target& target);

  void note_mapping(std::size_t other, std::string from, const Target& target, std::string_view to,
                    std::size_t tensors);
  void add_gap(std::string subject, std::string detail);
  /// Adds that gap if the two turn out to differ. With `is_conflict`, `--partial` does not help.
  void expect_equal(Value a, Value b, std::string subject, std::string detail,
                    bool is_conflict = false);
  /// Reads what `expect_equal` was given, and sets the report's refusal if there is a reason.
  bool may_proceed();

  Checkpoint& first;
  const std::vector<Checkpoint>& others;
  const BlendOptions options;
  const GraftOptions& keys;
  const RunOptions& run;
  /// The weight sets of `first` that `--only` leaves open.
  std::deque<Target> targets;
  BlendReport report;

 private:
  struct Expectation {
    Remark gap;
    bool is_conflict = false;
  };

  bool matches(const std::vector<std::string>& globs, const std::vector<std::string>& spellings);
  void warn_of_idle_options();

  std::deque<std::string> prefixes_;
  std::set<const std::string*> used_options_;
  Comparison comparison_{{}};
  std::vector<Expectation> expectations_;
};

/// The names by which a glob may know a tensor of `checkpoint`.
std::vector<std::string> spellings_of(const Checkpoint& checkpoint, const Target& set,
                                      std::size_t tensor);

/// The tensors of a set, with exact aliases together, in file order.
std::vector<std::vector<std::size_t>> alias_groups(const Target& set);

/// Whether a tensor stands for numbers other than those stored, so that arithmetic on it is wrong:
/// it is quantized or packed, has a scale beside it, or is not dense.
bool is_encoded(const Target& set, std::size_t tensor);

/// Gives each group of aliases in `set` its new data.
struct Replacement {
  std::vector<std::size_t> group;
  Tensor data;
};
void replace_groups(Checkpoint& checkpoint, const Target& set,
                    const std::vector<Replacement>& replacements);

/// The two families of methods. Each plans, asks `may_proceed`, and then changes `first`.
void blend_models(Blending& blending, bool only_plans);
void fold_adapters(Blending& blending);

}  // namespace ckpt
