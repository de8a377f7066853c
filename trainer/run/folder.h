#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/file.h"
#include "run/saved_run.h"

namespace ckpt::train {

/// The checkpoints in a run's output folder: `last.pth`, the ones before it as `step-N.pth`, and
/// `best.pth`.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }

  /// Creates the folder and keeps other runs out of it, for as long as this lives.
  void claim();

  /// The newest checkpoint that is whole, or nothing if there is no checkpoint at all. It warns of
  /// those that it passes over, and throws if all are damaged.
  std::optional<SavedRun> find_run();

  bool has_best() const;

  /// Gives the damaged files that `find_run` met other names, so that none is kept as a good one.
  void set_damage_aside();

  /// `keep` counts `last.pth`. At any moment, a kill leaves a whole one.
  void store(const Checkpoint& checkpoint, std::int64_t step, bool is_best, std::int64_t keep);

 private:
  /// From the newest.
  std::vector<std::pair<std::int64_t, std::filesystem::path>> older() const;

  std::filesystem::path path_;
  Descriptor lock_;
  std::vector<std::filesystem::path> damaged_;
  /// That of `last.pth`, if it is whole.
  std::optional<std::int64_t> last_step_;
};

}  // namespace ckpt::train
