#pragma once

#include <unordered_map>

#include "ckpt/tree.h"

namespace ckpt {

/// Refuses graphs that their pickles blow up past the limits, so that no later walk has to care.
/// The graphs of one checkpoint's parts count together.
class GraphCheck {
 public:
  void add(Value& root, std::uint64_t pickle_bytes);
  std::uint64_t pickle_bytes() const { return pickle_bytes_; }

 private:
  /// What a walk meets. They are doubles so that no product overflows.
  struct Cost {
    double values = 0;
    double path_bytes = 0;
    double data_bytes = 0;
    std::size_t depth = 0;
  };
  struct Container {
    bool is_open = true;
    /// Of what is below it, with paths that begin there.
    Cost cost;
  };

  void check_data(Value& root);
  void enter(Value value, double path_size, std::size_t depth);
  void charge(double values, double path_size = 0);
  void charge_lookups(const Object& object, double path_size);
  void charge_parts(Value tensor, double path_size);

  std::uint64_t pickle_bytes_ = 0;
  std::uint64_t expanded_bytes_ = 0;
  Cost total_;
  std::uint64_t cycles_ = 0;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::unordered_map<const void*, Container> containers_{&memory_};
};

inline void check_graph(Value& root, std::uint64_t pickle_bytes) {
  GraphCheck().add(root, pickle_bytes);
}

}  // namespace ckpt
