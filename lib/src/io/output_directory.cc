#include "io/output_directory.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdio>
#include <vector>

#include "core/fail.h"
#include "io/temporaries.h"

namespace ckpt {
namespace fs = std::filesystem;
namespace {

void link_tree(const fs::directory_entry& from, const fs::path& to) {
  if (from.is_symlink() || !from.is_directory()) return fs::create_hard_link(from, to);
  fs::create_directory(to, from);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    link_tree(entry, to / entry.path().filename());
  }
}

}  // namespace

OutputDirectory::OutputDirectory(const fs::path& path, bool replace)
    : path_(path), replace_(replace) {
  if (fs::is_directory(path)) {
    if (!replace && !fs::is_empty(path)) fail_exists(path);
    path_ = fs::canonical(path);
    if ((fs::current_path().string() + "/").starts_with(path_.string() + "/")) {
      fail(Fault::usage, "{}: the working directory cannot be replaced; run this from outside it",
           path.string());
    }
  } else if (fs::exists(fs::symlink_status(path))) {
    fail(Fault::usage, "{}: is not a directory, so it is not replaced by one", path.string());
  } else if (!path.has_filename()) {
    path_ = path.parent_path();
  }
  sweep_temporaries(path_);
  const fs::path staging = new_temporary_for(path_);
  if (::mkdir(staging.c_str(), ACCESSPERMS) != 0) fail_system(path.string(), "create");
  staging_ = staging;
  lock_ = Descriptor(::open(staging.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), staging);
  ::flock(lock_.fd(), LOCK_EX | LOCK_NB);
  std::error_code ignored;
  if (fs::is_directory(path_)) {
    fs::permissions(staging_, fs::status(path_).permissions() | fs::perms::owner_all, ignored);
  }
}

/// After an exchange, this is what removes the old directory.
OutputDirectory::~OutputDirectory() { remove_tree(staging_); }

void OutputDirectory::commit(const std::function<bool(const std::string& name)>& keeps) {
  const bool exchanges = fs::is_directory(path_) && !fs::is_empty(path_);
  if (exchanges) {
    if (!replace_) fail_exists(path_);
    // The new files are no more open to others than those that they replace.
    const std::vector<fs::path> written(fs::directory_iterator(staging_), {});
    fs::perms allowed = fs::perms::all;
    for (const fs::directory_entry& old : fs::directory_iterator(path_)) {
      const fs::path name = old.path().filename();
      if (keeps(name) && !fs::exists(staging_ / name)) {
        link_tree(old, staging_ / name);
      } else if (old.is_regular_file()) {
        allowed &= old.status().permissions();
      }
    }
    for (const fs::path& file : written) {
      fs::permissions(file, fs::status(file).permissions() & (allowed | fs::perms::owner_all));
    }
  }
  sync_directory(staging_);
  if (::renameat2(AT_FDCWD, staging_.c_str(), AT_FDCWD, path_.c_str(),
                  exchanges ? RENAME_EXCHANGE : 0) != 0) {
    fail_system(path_.string(), exchanges ? "replace" : "create");
  }
  sync_directory(parent_of(path_));
}

}  // namespace ckpt
