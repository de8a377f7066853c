#include "io/temporaries.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "core/fail.h"
#include "io/file.h"

namespace ckpt {
namespace fs = std::filesystem;
namespace {

std::string temporary_prefix(const fs::path& path) {
  constexpr std::size_t kRoomInName = 200;
  return fmt::format(".{}.ckpt-tmp-", path.filename().string().substr(0, kRoomInName));
}

}  // namespace

fs::path parent_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::path new_temporary_for(const fs::path& path) {
  return parent_of(path) / fmt::format("{}{:08x}", temporary_prefix(path), std::random_device()());
}

void sweep_temporaries(const fs::path& path) {
  const std::string prefix = temporary_prefix(path);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent_of(path), ignored)) {
    if (!entry.path().filename().string().starts_with(prefix)) continue;
    const Descriptor left(
        ::open(entry.path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), entry.path());
    if (left && ::flock(left.fd(), LOCK_SH | LOCK_NB) == 0) remove_tree(entry.path());
  }
}

// Not `fs::remove_all`: PyTorch 2.11's libtorch.so exports a copy of it that crashes.
void remove_tree(const fs::path& path) {
  constexpr int kOpenDirectories = 16;
  const auto remove_one = [](const char* name, const struct stat*, int, FTW*) {
    std::remove(name);
    return 0;
  };
  ::nftw(path.c_str(), remove_one, kOpenDirectories, FTW_DEPTH | FTW_PHYS);
}

void sync_directory(const fs::path& directory) {
  const Descriptor opened(::open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), directory);
  if (opened) ::fsync(opened.fd());
}

void fail_exists(const fs::path& path) {
  fail(Fault::usage, "{}: already exists; -f replaces it", path.string());
}

}  // namespace ckpt
