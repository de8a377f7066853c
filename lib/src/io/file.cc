#include "io/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/fail.h"

namespace ckpt {

void fail_system(std::string_view name, std::string_view action) {
  fail(Fault::io, "{}: cannot {}: {}", name, action, std::generic_category().message(errno));
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(name_, other.name_);
  return *this;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

struct stat Descriptor::status() const {
  struct stat status {};
  if (::fstat(fd_, &status) != 0) fail_system(name_, "examine");
  return status;
}

void Descriptor::read_at(std::uint64_t offset, Buffer out) const {
  while (!out.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pread(fd_, out.data(), out.size(), static_cast<off_t>(offset)));
    if (count < 0) fail_system(name_, "read");
    if (count == 0) fail(Fault::io, "{}: the file shrank while it was being read", name_);
    out = out.subspan(count);
    offset += count;
  }
}

void Descriptor::write_at(std::uint64_t offset, Bytes bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count < 0) fail_system(name_, "write");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void InputFile::confirm_unchanged() const {
  const struct stat now = file_.status();
  if (std::cmp_not_equal(now.st_size, size()) || now.st_mtim.tv_sec != modified_.tv_sec ||
      now.st_mtim.tv_nsec != modified_.tv_nsec) {
    fail(Fault::io, "{}: the file changed while it was being read", name());
  }
}

bool InputFile::was_replaced() const {
  struct stat now {};
  return ::stat(name().c_str(), &now) == 0 && now.st_ino != at_name_;
}

void InputFile::accept_replacement() const {
  if (struct stat now{}; ::stat(name().c_str(), &now) == 0) at_name_ = now.st_ino;
}

SourcePtr open_file(const std::string& path) {
  // O_NONBLOCK keeps a FIFO from hanging the open, and does nothing to a regular file.
  const int fd = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) fail_system(path, "open");
  Descriptor file(fd, path);
  const struct stat status = file.status();
  if (S_ISDIR(status.st_mode)) fail(Fault::io, "{}: is a directory, not a file", path);
  if (!S_ISREG(status.st_mode)) {
    fail(Fault::io, "{}: not a regular file; a checkpoint cannot be read from a pipe or a device",
         path);
  }
  return std::make_shared<InputFile>(std::move(file), status);
}

Descriptor open_scratch_file() {
  std::string name = std::filesystem::temp_directory_path() / "ckpt-XXXXXX";
  const int fd = ::mkostemp(name.data(), O_CLOEXEC);
  if (fd < 0) fail_system(name, "create");
  ::unlink(name.c_str());
  return {fd, name};
}

}  // namespace ckpt
