#pragma once

#include <deque>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/blend.h"
#include "ops/comparison.h"
#include "ops/graft_sides.h"
#include "ops/surgery.h"

namespace ckpt {

/// What every method of blending works on, and the steps that they share.
class Blending {
 public:
  Blending(Checkpoint& first, const std::vector<Checkpoint>& others, BlendOptions options,
           const GraftOptions& keys, const RunOptions& run);

  /// What `--include`, `--exclude` and `--leave` say of a tensor, from the mildest to the harshest.
  enum class Choice { taken, not_included, excluded };
  /// `spell` gives its names, and is called only if there is such an option.
  Choice choice(const std::function<std::vector<std::string>()>& spell);
  /// A route for each `--into` that applies, or one for `--strip` alone, or none.
  std::vector<Fit> stated_routes(std::span<const ShapedKey> keys, const Target& target);

  void note_mapping(std::size_t other, std::string from, const Target& target, std::string_view to,
                    std::size_t tensors);
  void add_gap(std::string subject, std::string detail);
  /// Adds that gap if the two turn out to differ. With `is_conflict`, `--partial` does not help.
  void expect_equal(Value a, Value b, std::string subject, std::string detail,
                    bool is_conflict = false);
  /// Reads what `expect_equal` was given, and sets the report's refusal if there is a reason.
  /// `advice` goes with a list of gaps.
  bool may_proceed(std::string advice = "");

  Checkpoint& first;
  const std::vector<Checkpoint>& others;
  const BlendOptions options;
  const GraftOptions& keys;
  const RunOptions& run;
  /// The weight sets of `first` that `--only` leaves open.
  std::deque<Target> targets;
  Succession succession{first};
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

/// Gives each group of aliases in `set` its new data.
struct Replacement {
  std::vector<std::size_t> group;
  Tensor data;
};
void replace_groups(Succession& succession, const Target& set,
                    const std::vector<Replacement>& replacements);

/// The two families of methods. Each plans, asks `may_proceed`, and then changes `first`.
void blend_models(Blending& blending, bool only_plans);
void fold_adapters(Blending& blending);

}  // namespace ckpt
