#include "run/folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <charconv>
#include <chrono>
#include <thread>

#include "ckpt/verify.h"
#include "core/fail.h"
#include "support/terminal.h"

namespace ckpt::train {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kLast = "last.pth";
constexpr std::string_view kBest = "best.pth";
constexpr std::string_view kOlderPrefix = "step-";

std::string older_name(std::int64_t step) { return fmt::format("{}{:08}.pth", kOlderPrefix, step); }

std::optional<std::string> damage_in(const fs::path& file) {
  for (const Finding& finding : verify(file).findings) {
    if (finding.severity == Finding::Severity::failure) return finding.detail;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_foreign(const fs::path& file) {
  throw Error(Fault::refused,
              file.string() + ": ckpt-train did not write it, so it is not replaced",
              {"choose another --output-dir"});
}

}  // namespace

void RunFolder::claim() {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail(Fault::io, "{}: cannot create: {}", path_.string(), error.message());
  const fs::path name = path_ / ".lock";
  for (const char* file : {"metrics.jsonl", "command.txt", "model_summary.txt", "classes.txt"}) {
    if (fs::exists(path_ / file) && !fs::exists(name) && !fs::exists(path_ / kLast)) {
      refuse_foreign(path_ / file);
    }
  }
  lock_ = Descriptor(::open(name.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666), name);
  if (!lock_) fail_system(name.string(), "create");
  // A run that was just killed holds its lock until its last write is over.
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (::flock(lock_.fd(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) fail_system(name.string(), "lock");
    if (std::chrono::steady_clock::now() > deadline) {
      fail(Fault::usage, "{}: another run is using this folder", path_.string());
    }
    std::this_thread::sleep_for(20ms);
  }
}

std::vector<std::pair<std::int64_t, fs::path>> RunFolder::older() const {
  std::vector<std::pair<std::int64_t, fs::path>> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kOlderPrefix)) continue;
    std::int64_t step = 0;
    std::from_chars(name.data() + kOlderPrefix.size(), name.data() + name.size(), step);
    if (name == older_name(step)) files.emplace_back(step, entry.path());
  }
  std::ranges::sort(files, std::greater());
  return files;
}

std::optional<SavedRun> RunFolder::find_run() {
  std::vector<fs::path> files{path_ / kLast};
  for (const auto& file : older()) files.push_back(file.second);
  files.push_back(path_ / kBest);
  for (const fs::path& file : files) {
    if (!fs::exists(file)) continue;
    if (const auto damage = damage_in(file)) {
      cli::print_warning(
          fmt::format("{} is damaged, and is passed over: {}", file.string(), *damage));
      damaged_.push_back(file);
      continue;
    }
    if (identity_in(open(file)).empty()) refuse_foreign(file);
    SavedRun run = read_saved_run(file);
    if (file == files.front()) last_step_ = run.progress.global_step;
    return run;
  }
  if (damaged_.empty()) return std::nullopt;
  throw Error(Fault::damaged, path_.string() + ": every checkpoint in it is damaged",
              {"to start again, remove them or choose another --output-dir"});
}

bool RunFolder::has_best() const { return fs::exists(path_ / kBest); }

void RunFolder::set_damage_aside() {
  for (const fs::path& file : damaged_) fs::rename(file, fs::path(file) += ".damaged");
  damaged_.clear();
}

void RunFolder::store(const Checkpoint& checkpoint, std::int64_t step, bool is_best,
                      std::int64_t keep) {
  // Training goes on meanwhile, and one thread keeps a disk busy.
  const SaveOptions options{.replace = true, .run = {.threads = 1}};
  // First, since a run that resumes from the new last.pth would not write it again.
  if (is_best) save(checkpoint, path_ / kBest, options);
  if (last_step_ && *last_step_ != step && keep > 1) {
    const fs::path previous = path_ / older_name(*last_step_);
    fs::remove(previous);
    std::error_code has_no_links;
    fs::create_hard_link(path_ / kLast, previous, has_no_links);
    if (has_no_links) fs::rename(path_ / kLast, previous);
  }
  save(checkpoint, path_ / kLast, options);
  last_step_ = step;
  std::int64_t kept = 1;
  for (const auto& [older_step, file] : older()) {
    // Later ones are left from before a resume from an earlier one.
    if (older_step < step && ++kept > keep) fs::remove(file);
  }
}

}  // namespace ckpt::train
