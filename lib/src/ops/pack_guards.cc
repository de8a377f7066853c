#include "ops/pack_guards.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "formats/pack/limits.h"
#include "io/file.h"
#include "io/temporaries.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;
using ckz::Chain;

/// Nothing if `path` is no pack, or one that cannot be read.
std::optional<ckz::Header> header_at(const fs::path& path) {
  try {
    return ckz::Link::to(path, open_file(path)).header;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The deltas in the folder of `base` that take it for their base, with the names that they seek.
std::vector<std::pair<fs::path, std::string>> deltas_on(const fs::path& base,
                                                        const ckz::FileDigest& digest) {
  std::vector<std::pair<fs::path, std::string>> deltas;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent_of(base))) {
    std::error_code ignored;
    if (!entry.is_regular_file(ignored) || ckz::is_same_file(entry, base)) continue;
    const std::optional<ckz::Header> other = header_at(entry);
    if (other && other->base && other->base->digest == digest &&
        is_found_from(entry, other->base->name, base)) {
      deltas.emplace_back(entry.path(), other->base->name);
    }
  }
  return deltas;
}

/// As `is_found_from`, for a file that is not there yet.
bool is_sought_from(const fs::path& delta, const std::string& name, const fs::path& file) {
  return std::ranges::any_of(ckz::places_of_base(delta, name), [&](const fs::path& place) {
    return place.filename() == file.filename() &&
           ckz::is_same_file(parent_of(place), parent_of(file));
  });
}

}  // namespace

bool is_found_from(const fs::path& delta, const std::string& name, const fs::path& base) {
  return std::ranges::any_of(ckz::places_of_base(delta, name), [&](const fs::path& place) {
    return ckz::is_same_file(place, base) && ckz::stays_in_folder(place);
  });
}

void check_no_delta_needs(const fs::path& output, const ckz::Header& replacement) {
  const std::optional<ckz::Header> old = header_at(output);
  if (!old || (old->digest == replacement.digest && !replacement.base)) return;
  for (const auto& [delta, name] : deltas_on(output, old->digest)) {
    fail(Fault::refused, "{}: is the base of {}, which {} be lost with it; choose another name",
         output.string(), delta.filename().string(),
         old->digest == replacement.digest ? "could" : "would");
  }
}

void check_stays_found(const fs::path& input, const fs::path& output,
                       const ckz::FileDigest& digest) {
  for (const auto& [delta, name] : deltas_on(input, digest)) {
    if (is_sought_from(delta, name, output)) continue;
    fail(Fault::refused, "{}: is the base of {}, which would not find it as {}; leave out --rm",
         input.string(), delta.filename().string(), output.string());
  }
}

void check_no_cycle(const Chain& base, const fs::path& output, const ckz::FileDigest& digest) {
  std::vector<fs::path> due = ckz::places_of_base(base.front().path, base.front().path.filename());
  std::set<fs::path> seen;
  while (!due.empty()) {
    const fs::path path = std::move(due.back());
    due.pop_back();
    const std::optional<ckz::Header> header =
        seen.insert(path).second ? header_at(path) : std::nullopt;
    if (!header || !header->base || ckz::is_same_file(path, output)) continue;
    if (header->base->digest == digest && is_sought_from(path, header->base->name, output)) {
      fail(Fault::refused, "{}: would rest on {}, which rests on it", output.string(),
           path.string());
    }
    std::ranges::move(ckz::places_of_base(path, header->base->name), std::back_inserter(due));
  }
}

void check_base(const Chain& base, const fs::path& input, const fs::path& output,
                bool removes_input) {
  const std::string name = base.front().path;
  if (ckz::holds_file(base, output)) {
    fail(Fault::refused, "{}: the delta would need the file that it replaces", output.string());
  }
  if (ckz::holds_file(base, input)) {
    fail(Fault::refused, "{}: cannot be the base of {}, since it is that file or rests on it", name,
         input.string());
  }
  if (base.size() > ckz::kMostDeltas) {
    fail(Fault::unsupported,
         "{}: at most {} deltas may rest on one another; pack this one without --base, or "
         "against {}",
         name, ckz::kMostDeltas, base.back().path.string());
  }
  if (removes_input && !base.back().header) {
    fail(Fault::refused,
         "{}: is not a pack, and the delta would be lost if it were overwritten; pack it first, "
         "with --rm, or keep this one's input",
         base.back().path.string());
  }
}

}  // namespace ckpt
