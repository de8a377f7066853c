#pragma once

#include <filesystem>
#include <functional>

#include "io/file.h"

namespace ckpt {

/// A directory that appears under its name whole, or not at all. It is filled under a hidden name,
/// and the next writer of the same path removes what a kill left.
class OutputDirectory {
 public:
  OutputDirectory(const std::filesystem::path& path, bool replace);
  OutputDirectory(const OutputDirectory&) = delete;
  OutputDirectory& operator=(const OutputDirectory&) = delete;
  ~OutputDirectory();

  /// Where to write until `commit`.
  const std::filesystem::path& staging() const { return staging_; }

  /// Of a directory that is replaced, the entries that `keeps` and that are not staged live on.
  void commit(const std::function<bool(const std::string& name)>& keeps);

 private:
  std::filesystem::path path_;
  bool replace_;
  std::filesystem::path staging_;
  Descriptor lock_;
};

}  // namespace ckpt
