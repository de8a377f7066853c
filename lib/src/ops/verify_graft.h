#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "ckpt/verify.h"
#include "ops/comparison.h"

namespace ckpt {

/// Proves a graft or a blend by making it again, lazily, and comparing the checkpoint with that.
class GraftProof {
 public:
  /// `inputs` holds the base and then the donors.
  GraftProof(const Checkpoint& checkpoint, std::vector<Checkpoint> inputs,
             const VerifyOptions& options);

  /// Has `comparison` compare the checkpoint's `root`, whose `values` these are, with the expected
  /// ones.
  void compare(Value& root, const std::vector<Entry>& values, Comparison& comparison) const;
  /// Sorts the comparison's changes into `report`. Paths in `damaged` count as mismatched.
  void judge(const std::vector<Change>& changes, const std::unordered_set<std::string>& damaged,
             VerifyReport& report) const;

 private:
  void blend_again(const std::vector<Checkpoint>& others, const BlendOptions& options,
                   GraftOptions keys, const RunOptions& run);
  void follow_reshaping(const Checkpoint& checkpoint, const RunOptions& run);

  Checkpoint expected_;
  GraftPlan plan_;
  std::optional<BlendMethod> method_;
  std::vector<Remark> blend_remarks_;
  bool accepts_gaps_;
  bool accepts_twins_;
  std::vector<Entry> expected_values_;
  /// The nodes that came from a donor.
  std::unordered_set<const TensorNode*> grafted_;
};

}  // namespace ckpt
