#include "ckpt/pack.h"

#include <fcntl.h>
#include <unistd.h>

#include <tuple>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/pack/reader.h"
#include "formats/pack/writer.h"
#include "io/parallel.h"
#include "io/pass.h"
#include "io/temporaries.h"
#include "ops/pack_guards.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;
using ckz::Original;

Original open_single_file(const fs::path& path, const ckz::BaseSearch& search = {}) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    fail(Fault::usage, "{}: is a directory, and a pack holds one file; name that file",
         path.string());
  }
  if (!split_argument(path).second.empty()) {
    fail(Fault::usage, "{}: a pack holds a whole file, and not a subtree", path.string());
  }
  return ckz::open_original(path, search);
}

/// An output may take its input's place, so nobody may read it who could not read that.
mode_t mode_after(const fs::path& input) {
  const auto mode = static_cast<mode_t>(fs::status(input).permissions());
  return DEFFILEMODE & (mode | S_IRWXU);
}

/// Compares the pack, as the disk has it and as a later reader will find it, with its input.
void read_back(const fs::path& output, const Original& input, const RunOptions& run) {
  if (const Descriptor file(::open(output.c_str(), O_RDONLY | O_CLOEXEC), output); file) {
    ::posix_fadvise(file.fd(), 0, 0, POSIX_FADV_DONTNEED);
  }
  const SourcePtr unpacked = ckz::naming_damage(ckz::open_original(output));
  const auto expect = [&](bool is_equal) {
    if (is_equal) return;
    fail(Fault::damaged, "{}: does not read back as {}, which is kept", output.string(),
         input.name());
  };
  expect(unpacked->size() == input.bytes->size());
  Pass({{unpacked, input.bytes}}).run(run, [&](Span& span) {
    while (const auto block = span.next()) expect(text_of(block->first) == text_of(block->second));
  });
}

/// The old pack keeps a hidden name until the new one has been read back.
void commit_over_input(OutputFile& file, const fs::path& output, const Original& input,
                       const RunOptions& run) {
  const fs::path kept = new_temporary_for(output);
  if (::link(output.c_str(), kept.c_str()) != 0) fail_system(output.string(), "keep a link to");
  try {
    file.commit();
    read_back(output, input, run);
  } catch (...) {
    // Renaming one link of a file onto another does nothing.
    fs::rename(kept, output);
    fs::remove(kept);
    throw;
  }
  fs::remove(kept);
}

/// A link such as `latest` may lead elsewhere tomorrow, so a delta records where it leads today.
fs::path steady_name(const fs::path& base) {
  std::error_code ignored;
  const fs::path target = fs::canonical(base, ignored);
  const bool is_beside = ckz::is_same_file(target.parent_path(), parent_of(base));
  return is_beside ? base.parent_path() / target.filename() : base;
}

/// Tells a file from a later one under its name, as when a trainer renames a new `last.pth`.
using Identity = std::tuple<dev_t, ino_t, time_t, long>;
Identity identity_of(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_system(path.string(), "open");
  return {status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

bool is_pack(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && ckz::has_pack_magic(*open_file(path));
}

PackReport pack(const fs::path& input, const fs::path& output, const PackOptions& options) {
  const Identity identity = options.remove_input ? identity_of(input) : Identity();
  const Original original = open_single_file(input);
  // A pack may be made anew under its own name, as to free it from its base.
  const bool is_repacking =
      original.is_packed() && !options.remove_input && ckz::is_same_file(input, output);
  if (ckz::holds_file(original.chain, output) && !is_repacking) {
    fail(Fault::refused, "{}: is the input or its base, so it is not replaced", output.string());
  }
  std::vector<std::string> warnings;
  if (output.extension() != kPackExtension) {
    warnings.push_back(fmt::format("{} is a pack, but its name does not end in {}", output.string(),
                                   kPackExtension));
  }
  const bool loses_input = options.remove_input || is_repacking;
  std::optional<Original> base;
  if (!options.base.empty()) {
    const fs::path name = steady_name(options.base);
    base = open_single_file(name);
    check_base(base->chain, input, output, loses_input);
    if (!is_found_from(output, name.filename(), name)) {
      const std::string fact = fmt::format("{}: is not beside {}, where the tools will look for it",
                                           base->name(), output.string());
      if (loses_input) fail(Fault::refused, "{}; move it there, or keep the input", fact);
      warnings.push_back(fact);
    }
  }

  OutputFile file(output, options.replace, mode_after(input));
  ckz::Written written = ckz::write_pack(original, base ? &*base : nullptr, file, options.run);
  check_no_delta_needs(output, written.header);
  if (options.remove_input) check_stays_found(input, output, written.header.digest);
  if (base) check_no_cycle(base->chain, output, written.header.digest);
  is_repacking ? commit_over_input(file, output, original, options.run) : file.commit();
  if (options.remove_input) {
    read_back(output, original, options.run);
    if (identity_of(input) != identity) {
      fail(Fault::io, "{}: was replaced while it was being packed, so it is kept", input.string());
    }
    if (::unlink(input.c_str()) != 0) fail_system(input.string(), "remove");
  }
  written.report.warnings.insert(written.report.warnings.end(), warnings.begin(), warnings.end());
  return written.report;
}

std::uint64_t unpack(const fs::path& input, const fs::path& output, const UnpackOptions& options) {
  const Original original = open_single_file(input, {options.base, true, options.run});
  if (!original.is_packed()) fail(Fault::damaged, "{}: not a pack", input.string());
  if (ckz::holds_file(original.chain, output)) {
    fail(Fault::refused, "{}: is the pack or its base, so it is not replaced", output.string());
  }
  if (output.extension() == kPackExtension) {
    fail(Fault::usage, "{}: what is unpacked is no pack, so its name should not end in {}",
         output.string(), kPackExtension);
  }
  OutputFile file(output, options.replace, mode_after(input));
  const SourcePtr bytes = ckz::naming_damage(original);
  file.reserve(bytes->size());

  std::vector<std::uint64_t> starts{0};
  starts.insert(starts.end(), original.seams.begin(), original.seams.end());
  starts.push_back(bytes->size());
  std::vector<Item> items;
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    items.push_back({slice_source(bytes, {starts[i], starts[i + 1]})});
  }
  std::vector<WriteCombiner> writers(thread_count(options.run), WriteCombiner(file));
  Pass(std::move(items)).run(options.run, [&](Span& span) {
    WriteCombiner& writer = writers[span.worker];
    while (const auto block = span.next()) {
      writer.write(starts[span.item] + block->offset, block->first);
    }
    if (span.ends_batch) writer.flush();
  });
  file.commit();
  return bytes->size();
}

}  // namespace ckpt
