#include "ops/pack_guards.h"

#include <algorithm>

#include "ckpt/pack.h"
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

}  // namespace

bool is_found_from(const fs::path& delta, const std::string& name, const fs::path& base) {
  return std::ranges::any_of(ckz::places_of_base(delta, name), [&](const fs::path& place) {
    return ckz::is_same_file(place, base) && ckz::stays_in_folder(place);
  });
}

void check_no_delta_needs(const fs::path& output, const ckz::FileDigest& new_digest) {
  const std::optional<ckz::Header> old = header_at(output);
  if (!old || old->digest == new_digest) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent_of(output))) {
    if (entry.path().extension() != kPackExtension || ckz::is_same_file(entry, output)) continue;
    const std::optional<ckz::Header> other = header_at(entry);
    if (other && other->base && other->base->digest == old->digest &&
        is_found_from(entry, other->base->name, output)) {
      fail(Fault::refused,
           "{}: is the base of {}, which would be lost with it; choose another name",
           output.string(), entry.path().filename().string());
    }
  }
}

void check_no_cycle(const Chain& base, const fs::path& output, const ckz::FileDigest& digest) {
  const auto is_output = [&](const fs::path& place) {
    return place.filename() == output.filename() &&
           ckz::is_same_file(parent_of(place), parent_of(output));
  };
  for (const ckz::Link& link : base) {
    if (!link.header || !link.header->base || link.header->base->digest != digest) continue;
    if (std::ranges::any_of(ckz::places_of_base(link.path, link.header->base->name), is_output)) {
      fail(Fault::refused, "{}: would rest on {}, which rests on it", output.string(),
           link.path.string());
    }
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
         "or leave out --rm",
         base.back().path.string());
  }
}

}  // namespace ckpt
