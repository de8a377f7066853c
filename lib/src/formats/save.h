#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/digest.h"

namespace ckpt {

/// A fingerprint covers all that a file means (`Origin::content`), and so leaves out its recipe.
/// docs/recipe.md specifies it.
std::vector<Digest> fingerprints(const std::vector<const Origin*>& files, const RunOptions& run);

/// A recipe for an output to carry. Its fingerprints are taken in the pass that writes.
struct Stamp {
  std::vector<const Origin*> inputs;
  /// Gets the fingerprints of the inputs and then of the output. The length of what it returns
  /// must not depend on their values.
  std::function<std::string(const std::vector<Digest>&)> render;
};

void save(const Checkpoint& checkpoint, const std::filesystem::path& path,
          const SaveOptions& options, const Stamp* stamp);

}  // namespace ckpt
