#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "ckpt/source.h"

namespace ckpt {

/// Throws for the current `errno`: `NAME: cannot ACTION: No space left on device`.
[[noreturn]] void fail_system(std::string_view name, std::string_view action);

/// Owns a file descriptor, and knows the name to blame.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(int fd, std::string name) : fd_(fd), name_(std::move(name)) {}
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  explicit operator bool() const { return fd_ >= 0; }
  int fd() const { return fd_; }
  const std::string& name() const { return name_; }

  struct stat status() const;
  void read_at(std::uint64_t offset, Buffer out) const;
  void write_at(std::uint64_t offset, Bytes bytes) const;

 private:
  int fd_ = -1;
  std::string name_;
};

/// A regular file as a source. It uses `pread` and not `mmap`, which keeps resident memory flat
/// and turns a file that shrinks into an error and not a SIGBUS.
class InputFile final : public Source {
 public:
  InputFile(Descriptor file, const struct stat& status)
      : Source(status.st_size),
        file_(std::move(file)),
        modified_(status.st_mtim),
        at_name_(status.st_ino) {}

  void read(std::uint64_t offset, Buffer out) const override { file_.read_at(offset, out); }
  void confirm_unchanged() const override;

  const std::string& name() const { return file_.name(); }
  /// Whether its name now leads to another file. This one can still be read.
  bool was_replaced() const;
  /// Takes the file that now has its name as no such other.
  void accept_replacement() const;

 private:
  Descriptor file_;
  timespec modified_;
  mutable std::atomic<ino_t> at_name_;
};

SourcePtr open_file(const std::string& path);

/// A nameless file in the temporary directory.
Descriptor open_scratch_file();

}  // namespace ckpt
