#pragma once

#include <unordered_map>

#include "ckpt/value.h"

namespace ckpt {

/// Which tensors view each shared storage, taken before an operation. Afterwards it keeps the
/// bytes of those that are gone from riding along with those that stay.
class StorageUse {
 public:
  explicit StorageUse(Value& root);

  /// Cuts out of each storage that lost a view what no tensor below `root` views any more. Tensors
  /// that shared one still do.
  void trim_vacated(Value& root) const;

 private:
  std::unordered_map<const Storage*, std::vector<Tensor*>> shared_;
};

/// Does the same to every storage, and closes the gaps within a view that has one to itself.
/// Returns the bytes saved.
std::uint64_t shrink_views(Value& root);

}  // namespace ckpt
