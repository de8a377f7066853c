#pragma once

#include <string>
#include <vector>

#include "ckpt/checkpoint.h"

namespace ckpt {

/// The options of `ckpt-merge` that decide its result. docs/graft.md explains them.
struct GraftOptions {
  std::vector<std::string> strip;
  std::vector<std::string> into;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> leave;
  std::vector<std::string> only;
  std::string wrap;
  bool cast = false;
  bool partial = false;
  /// No average was meant: allows replacing every tensor, and a later donor overriding an earlier.
  bool method_stated = false;

  bool operator==(const GraftOptions&) const = default;
};

/// One donor's place in one weight set: the normalized key `from + k` fills `to + k`.
struct Placement {
  std::size_t donor = 0;
  std::string weight_set;
  std::string from;
  std::string to;
};

struct GraftPlan {
  struct Mapping {
    Placement placement;
    /// The same as users see it: a prefix of the donor's keys, and one of the base's paths.
    std::string donor_prefix;
    std::string base_prefix;
    std::size_t tensors = 0;
  };
  struct Graft {
    std::size_t donor = 0;
    std::string donor_key;
    std::string path;
    Value* slot = nullptr;
    Value source;
  };
  /// A tensor that changes because it is an alias of a grafted one.
  struct Tie {
    std::string path;
    std::string grafted_path;
  };
  struct Gap {
    enum class Kind { no_target, shape, no_data, unfilled };

    Kind kind = Kind::no_target;
    /// The donor's key; for `unfilled`, the path in the base.
    std::string name;
    std::string detail;
  };

  std::vector<Mapping> mappings;
  /// A later one overrides an earlier one.
  std::vector<Graft> grafts;
  std::vector<Tie> ties;
  /// Those that no option stated.
  std::vector<Gap> gaps;
  /// The options that would state them, quoted for a shell.
  std::string gap_options;
  /// Prefixes of the base that the donor also fits, and that stay as they are.
  std::vector<std::string> twins;
  /// Options whose globs match nothing.
  std::vector<std::string> idle_options;
  /// Why no file can hold what was asked for: tied tensors would need different values.
  std::vector<std::string> conflicts;
  /// Why else the graft should not go ahead, gaps aside.
  std::vector<std::string> objections;
  /// The parts of the base in which aliases change too.
  std::vector<Value*> scope;
};
std::string_view name(GraftPlan::Gap::Kind kind);

/// Works out which donor tensor goes where, and wraps `base` if the options say so. Throws a
/// refusal if a donor fits nowhere or in several places. `known` placements, where they fit, spare
/// the inference. The plan is valid while the checkpoints are.
GraftPlan plan_graft(Checkpoint& base, const std::vector<Checkpoint>& donors,
                     const GraftOptions& options, const RunOptions& run = {},
                     const std::vector<Placement>& known = {});

/// Rewrites the graph of `base`, whatever the plan's gaps and objections. No data moves.
void apply_graft(Checkpoint& base, const std::vector<Checkpoint>& donors, const GraftPlan& plan,
                 const GraftOptions& options);

}  // namespace ckpt
