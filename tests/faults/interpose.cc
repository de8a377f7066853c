// Preloaded into a program, this makes its writing go wrong at an exact moment.
//
//   CKPT_FAULT=stop|full    stop the process, or fail from then on as a full disk does
//   CKPT_FAULT_AT=write:N   at the Nth pwrite; or sync:N, at the Nth fsync
//   CKPT_FAULT_NFS=1        refuse O_TMPFILE

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <string>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::atomic<bool> is_full = false;

bool fails(const char* call, std::atomic<int>& count) {
  if (setting("CKPT_FAULT_AT") == call + std::to_string(++count)) {
    if (setting("CKPT_FAULT") == "stop") std::raise(SIGSTOP);
    is_full = setting("CKPT_FAULT") == "full";
  }
  if (is_full) errno = ENOSPC;
  return is_full;
}

}  // namespace

// The labels give these the C library's names without declaring its functions anew.
ssize_t faulty_pwrite(int fd, const void* bytes, size_t size, off_t offset) asm("pwrite");
int faulty_fsync(int fd) asm("fsync");
int faulty_open(const char* path, int flags, ...) asm("open");

ssize_t faulty_pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  static std::atomic<int> count = 0;
  return fails("write:", count) ? -1 : ::syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int faulty_fsync(int fd) {
  static std::atomic<int> count = 0;
  return fails("sync:", count) ? -1 : static_cast<int>(::syscall(SYS_fsync, fd));
}

int faulty_open(const char* path, int flags, ...) {
  const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  if (is_nameless && !setting("CKPT_FAULT_NFS").empty()) {
    errno = EOPNOTSUPP;
    return -1;
  }
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = is_nameless || (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}
