#pragma once

#include <filesystem>
#include <functional>
#include <unordered_set>
#include <vector>

#include "io/file.h"

namespace ckpt {

/// Keeps an output that replaces its own input from undoing what another program saved there
/// meanwhile, as a training run does with `last.pth`.
class OverwriteGuard {
 public:
  /// A file, or a directory of them.
  explicit OverwriteGuard(const std::filesystem::path& output);

  /// Notes the files behind `sources` that the output will replace.
  void watch(std::span<const SourcePtr> sources);
  /// Calls `replace`, unless another file now has the name of one of those.
  void commit(const std::function<void()>& replace) const;

 private:
  std::filesystem::path output_;
  std::unordered_set<const InputFile*> seen_;
  std::vector<const InputFile*> watched_;
};

}  // namespace ckpt
