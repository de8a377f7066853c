#include "io/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "core/bytes.h"
#include "core/fail.h"
#include "io/temporaries.h"

namespace ckpt {
namespace fs = std::filesystem;
namespace {

/// Only root may give a file away, and some file systems have no modes or lists: none of that is a
/// failure.
void copy_access(const fs::path& from, const struct stat& old, int fd) {
  mode_t mode = old.st_mode & ACCESSPERMS;
  const bool has_same_group =
      ::fchown(fd, old.st_uid, old.st_gid) == 0 || ::fchown(fd, -1, old.st_gid) == 0;
  // Another group gets no more than it had as strangers.
  if (!has_same_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;

  // With an access list, the group's bits are only a ceiling, and alone they would give too much.
  constexpr const char* kList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::getxattr(from.c_str(), kList, list.data(), list.size());
  size > 0 ? ::fsetxattr(fd, kList, list.data(), size, 0) : ::fremovexattr(fd, kList);
  ::fchmod(fd, mode);
}

}  // namespace

void check_writable(const fs::path& path, bool replace) {
  if (path.empty()) fail(Fault::usage, "the output's name is empty");
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(path, ignored))) return;
  const fs::file_status target = fs::status(path, ignored);
  if (fs::exists(target) && !fs::is_regular_file(target)) {
    fail(Fault::usage, "{}: is not a regular file, so it is not replaced", path.string());
  }
  if (!replace) fail_exists(path);
}

OutputFile::OutputFile(fs::path path, bool replace, mode_t new_mode)
    : path_(std::move(path)), replace_(replace) {
  check_writable(path_, replace_);
  sweep_temporaries(path_);
  struct stat old {};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  const mode_t mode = replaces ? old.st_mode & S_IRWXU : new_mode;
  int fd = ::open(parent_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR)) {
    temporary_ = new_temporary_for(path_);
    fd = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  if (fd < 0) fail_system(path_.string(), "create");
  file_ = Descriptor(fd, path_);
  // The lock tells `sweep_temporaries` that this temporary's writer is alive.
  ::flock(fd, LOCK_EX | LOCK_NB);
  if (replaces) copy_access(path_, old, fd);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::reserve(std::uint64_t size) const {
  if (size == 0 || ::fallocate(file_.fd(), 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) fail_system(file_.name(), "write");
}

void OutputFile::start_writeback(Range range) const {
  // Whole pages only: a neighbour may still be writing the ones at the edges.
  constexpr std::uint64_t kPage = 4096;
  const std::uint64_t begin = (range.begin + kPage - 1) / kPage * kPage;
  const std::uint64_t end = range.end / kPage * kPage;
  if (end <= begin) return;
  ::sync_file_range(file_.fd(), static_cast<off_t>(begin), static_cast<off_t>(end - begin),
                    SYNC_FILE_RANGE_WRITE);
}

void OutputFile::link_as(const fs::path& name) const {
  const std::string self = fmt::format("/proc/self/fd/{}", file_.fd());
  if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return;
  if (errno == EEXIST) fail_exists(name);
  fail_system(file_.name(), "create");
}

void OutputFile::sync() const {
  if (::fsync(file_.fd()) != 0) fail_system(file_.name(), "write");
}

void OutputFile::commit() {
  sync();
  if (temporary_.empty() && !replace_) {
    link_as(path_);
  } else {
    // Only `rename` replaces atomically, and it needs a name to move.
    if (temporary_.empty()) {
      const fs::path name = new_temporary_for(path_);
      link_as(name);
      temporary_ = name;
    }
    check_writable(path_, replace_);
    if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_system(file_.name(), "replace");
    temporary_.clear();
  }
  sync_directory(parent_of(path_));
}

void write_file(const fs::path& path, std::string_view bytes, bool replace) {
  OutputFile file(path, replace);
  file.write(0, bytes_of(bytes));
  file.commit();
}

void WriteCombiner::write(std::uint64_t offset, Bytes bytes) {
  constexpr std::size_t kLargeWrite = 64 << 10;
  constexpr std::size_t kMostHeld = 256 << 10;
  if (offset != run_.end) {
    flush();
    run_ = {offset, offset};
  }
  if (bytes.size() >= kLargeWrite || held_.size() + bytes.size() > kMostHeld) write_held();
  if (bytes.size() >= kLargeWrite) {
    file_->write(offset, bytes);
  } else {
    held_ += text_of(bytes);
  }
  run_.end += bytes.size();
}

void WriteCombiner::write_held() {
  file_->write(run_.end - held_.size(), bytes_of(held_));
  held_.clear();
}

void WriteCombiner::flush() {
  constexpr std::uint64_t kWorthStarting = 1 << 20;
  write_held();
  if (run_.size() >= kWorthStarting) file_->start_writeback(run_);
  run_.begin = run_.end;
}

}  // namespace ckpt
