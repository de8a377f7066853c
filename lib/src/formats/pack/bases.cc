#include "formats/pack/bases.h"

#include <algorithm>

#include "ckpt/pack.h"
#include "core/fail.h"
#include "formats/hub_folder.h"
#include "formats/pack/limits.h"
#include "io/file.h"
#include "io/temporaries.h"

namespace ckpt::ckz {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> names_of_base(const fs::path& name) {
  std::vector<fs::path> names{name};
  if (name.extension() == kPackExtension) {
    for (const char* usual : {"", ".pth", ".pt", ".ckpt", ".safetensors", ".bin"}) {
      names.push_back(name.stem() += usual);
    }
  } else {
    names.push_back(fs::path(name) += kPackExtension);
    if (name.has_extension()) names.push_back(name.stem() += kPackExtension);
  }
  return names;
}

/// Throws unless `path` is the base that the last of `chain` wants.
Link open_base(const Chain& chain, const fs::path& path, const BaseSearch& search) {
  const BaseLink& wanted = *chain.back().header->base;
  Link base = naming(path.string(), [&] { return Link::to(path, open_file(path)); });
  const bool is_right =
      base.header
          ? base.header->size == wanted.size && base.header->digest == wanted.digest
          : base.file->size() == wanted.size && file_sample(*base.file) == wanted.sample &&
                (!search.is_thorough || file_digest(base.file, search.run) == wanted.digest);
  if (!is_right) {
    fail(Fault::damaged, "wrong base: {} is not the {} that the delta was made from", path.string(),
         wanted.name);
  }
  if (holds_file(chain, path)) {
    fail(Fault::damaged, "its base {} is a delta that rests on this one", path.string());
  }
  return base;
}

Link find_base(const Chain& chain, const BaseSearch& search) {
  if (chain.size() == 1 && !search.given.empty()) return open_base(chain, search.given, search);
  const Link& delta = chain.back();
  const std::string& name = delta.header->base->name;
  const std::vector<std::string> advice{
      "put the base beside the delta, packed or not, or name it: ckpt-unpack --base FILE"};
  std::optional<Error> first_objection;
  for (const fs::path& place : places_of_base(delta.path, name)) {
    std::error_code ignored;
    if (!fs::is_regular_file(place, ignored) || is_same_file(place, delta.path)) continue;
    try {
      if (!stays_in_folder(place)) {
        fail(Fault::io, "its base {} is a symbolic link that leads outside the pack's folder",
             place.string());
      }
      return open_base(chain, place, search);
    } catch (const Error& error) {
      if (!first_objection) first_objection = error;
    }
  }
  if (first_objection) throw Error(first_objection->fault(), first_objection->what(), advice);
  throw Error(Fault::io, fmt::format("it is a delta, and its base {} is missing", name), advice);
}

}  // namespace

Link Link::to(fs::path path, SourcePtr file) {
  Link link{std::move(path), std::move(file)};
  if (has_pack_magic(*link.file)) link.header = read_header(*link.file);
  return link;
}

Chain follow_bases(Link first, const BaseSearch& search) {
  Chain chain{std::move(first)};
  while (chain.back().header && chain.back().header->base) {
    if (chain.size() > kMostDeltas) {
      fail(Fault::unsupported, "more than {} deltas rest on one another; unpack {} first",
           kMostDeltas, chain.back().path.string());
    }
    chain.push_back(naming(chain.back().path.string(), [&] { return find_base(chain, search); }));
  }
  return chain;
}

std::vector<fs::path> places_of_base(const fs::path& path, const std::string& name) {
  std::vector<fs::path> folders{path.parent_path()};
  std::error_code ignored;
  if (fs::is_symlink(path, ignored)) folders.push_back(fs::weakly_canonical(path).parent_path());
  std::vector<fs::path> places;
  for (const fs::path& folder : folders) {
    for (const fs::path& file : names_of_base(name)) places.push_back(folder / file);
  }
  return places;
}

bool stays_in_folder(const fs::path& place) { return hub::stays_within(parent_of(place), place); }

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

bool holds_file(const Chain& chain, const fs::path& path) {
  return std::ranges::any_of(chain,
                             [&](const Link& link) { return is_same_file(link.path, path); });
}

}  // namespace ckpt::ckz
