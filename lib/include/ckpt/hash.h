#pragma once

#include <optional>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/digest.h"
#include "ckpt/tree.h"

namespace ckpt {

struct HashOptions {
  Algorithm algorithm = Algorithm::xxh128;
  /// Hash only the one weight set, under its normalized keys.
  bool normalize = false;
  /// Count numeric numpy arrays as tensors.
  bool numpy = false;
  RunOptions run;
};

/// The digest of the paths, dtypes, shapes and values of all tensors, as docs/digest.md specifies.
Digest digest_of(const Checkpoint& checkpoint, const HashOptions& options = {});

struct TensorHash {
  std::string path;
  /// Nothing unless the tensor is plain dense data.
  std::optional<Digest> hash;
};

/// The plain hash of each tensor's row-major little-endian bytes, in file order.
std::vector<TensorHash> hash_tensors(const Checkpoint& checkpoint, const HashOptions& options = {});

}  // namespace ckpt
