#pragma once

#include <filesystem>
#include <string>

#include "io/file.h"

namespace ckpt {

/// Throws unless a file may be written at `path`.
void check_writable(const std::filesystem::path& path, bool replace);

/// A file that appears under its name whole, or not at all. Until `commit` it has no name, so a
/// kill leaves nothing. Where the file system cannot do that, it has a hidden name, and the next
/// writer of the same path removes what a kill left.
class OutputFile {
 public:
  /// A new file gets the permissions `new_mode`, less the umask.
  OutputFile(std::filesystem::path path, bool replace, mode_t new_mode = DEFFILEMODE);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Claims disk space, so that a full disk shows before the work is done.
  void reserve(std::uint64_t size) const;
  /// Threads may write different ranges at once.
  void write(std::uint64_t offset, Bytes bytes) const { file_.write_at(offset, bytes); }
  /// Starts the disk on a finished range, so that `commit` has little left to wait for.
  void start_writeback(Range range) const;
  void sync() const;
  /// Syncs the file and gives it its name. A replaced file's permissions are kept.
  void commit();

 private:
  void link_as(const std::filesystem::path& name) const;

  std::filesystem::path path_;
  bool replace_;
  Descriptor file_;
  /// Empty while the file has no name.
  std::filesystem::path temporary_;
};

/// An `OutputFile` with these bytes.
void write_file(const std::filesystem::path& path, std::string_view bytes, bool replace);

/// Joins one thread's small, adjacent writes into large ones.
class WriteCombiner {
 public:
  explicit WriteCombiner(const OutputFile& file) : file_(&file) {}

  void write(std::uint64_t offset, Bytes bytes);
  /// Writes what is held, and starts the disk on all since the last flush.
  void flush();

 private:
  void write_held();

  const OutputFile* file_;
  std::string held_;
  /// What was written or held since the last flush; `held_` is its end.
  Range run_;
};

}  // namespace ckpt
