#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "ops/graft_sides.h"

/// Finding the gaps of a graft, and the options that would state them.
namespace ckpt {

/// What became of a donor's tensor. Of several places, the last kind counts.
enum class Fate { no_target, placed, unfit };

/// The part of a target that a donor replaces.
struct Subtree {
  const Donor* donor;
  const Target* target;
  /// Of the target's keys, and of the donor's own spelling of them.
  std::string prefix;
  std::string donor_prefix;

  /// A donor with only `blocks.0` is a shallower model, unless it was placed at that very block.
  void include_numbered_siblings(std::string_view placed_at);
};

/// The gaps of the unfit tensors must be in the plan already.
void add_donor_gaps(const Donor& donor, const std::vector<Fate>& fates, GraftPlan& plan);

/// `reported` holds the slots that are gaps for another reason.
void add_unfilled_gaps(const std::vector<Subtree>& subtrees,
                       const std::unordered_set<const Value*>& changed,
                       std::unordered_set<const Value*> reported, GraftPlan& plan);

}  // namespace ckpt
