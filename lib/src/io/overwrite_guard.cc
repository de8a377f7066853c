#include "io/overwrite_guard.h"

#include <fcntl.h>
#include <sys/file.h>

#include "core/fail.h"
#include "io/temporaries.h"

namespace ckpt {
namespace fs = std::filesystem;

OverwriteGuard::OverwriteGuard(const fs::path& output) {
  std::error_code absent;
  output_ = fs::canonical(output, absent);
}

void OverwriteGuard::watch(std::span<const SourcePtr> sources) {
  if (output_.empty()) return;
  for (const SourcePtr& source : sources) {
    watch(source->inputs());
    const auto* file = dynamic_cast<const InputFile*>(source.get());
    if (file == nullptr || !seen_.insert(file).second) continue;
    std::error_code absent;
    if (fs::canonical(file->name(), absent) == output_ ||
        fs::canonical(parent_of(file->name()), absent) == output_) {
      watched_.push_back(file);
    }
  }
}

void OverwriteGuard::commit(const std::function<void()>& replace) const {
  if (watched_.empty()) return replace();
  // Of two guarded writers, only one is between its check and its rename.
  const Descriptor old(::open(output_.c_str(), O_RDONLY | O_CLOEXEC), output_);
  ::flock(old.fd(), LOCK_EX);
  for (const InputFile* file : watched_) {
    if (file->was_replaced()) {
      fail(Fault::io, "{}: another program replaced it during the run, so it is left as it is now",
           file->name());
    }
  }
  replace();
  for (const InputFile* file : watched_) file->accept_replacement();
}

}  // namespace ckpt
