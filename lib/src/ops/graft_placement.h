#pragma once

#include <deque>
#include <vector>

#include "ops/graft_sides.h"

namespace ckpt {

/// A fit of a donor in one of the base's weight sets.
struct Site {
  const Target* target = nullptr;
  Fit fit;
};

/// Decides where one donor goes.
class Placer {
 public:
  Placer(const Donor& donor, const std::deque<Target>& targets, std::string base_name);

  /// The best place in each open weight set that has one. `into`, if given, says under which
  /// prefix to look. Throws if there are several; returns nothing if there is none.
  std::vector<Site> infer(const std::optional<std::string>& into) const;
  /// Those of `placements` that still fit.
  std::vector<Site> recall(const std::vector<Placement>& placements) const;
  /// The places that are not among `used`, and where the donor fits as well.
  std::vector<Site> twins_of(const std::vector<Site>& used) const;

 private:
  std::vector<Site> candidates(const std::optional<std::string>& into) const;
  bool is_copy(const Site& site, const Site& primary) const;
  bool competes(const Site& site, const Site& primary, bool is_structured) const;
  bool is_companion(const Site& site, const Site& primary) const;
  std::optional<Site> settle_by_all_keys(const std::vector<Site>& tied) const;
  [[noreturn]] void refuse_ambiguous(const std::vector<Site>& sites) const;

  const Donor& donor_;
  std::string base_name_;
  std::size_t running_statistics_ = 0;
  /// Best first.
  std::vector<Site> sites_;
};

}  // namespace ckpt
