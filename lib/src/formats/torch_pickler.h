#pragma once

#include <string>
#include <vector>

#include "ckpt/value.h"

namespace ckpt {

struct TorchPickle {
  std::string bytes;
  /// The storages that it refers to. The key of each is its index.
  std::vector<SourcePtr> storages;
};

/// The `data.pkl` of a graph.
TorchPickle pickle_for_torch(Value root);

}  // namespace ckpt
