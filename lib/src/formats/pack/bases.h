#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "formats/pack/header.h"

/// Finds the files that a delta rests on.
namespace ckpt::ckz {

struct Link {
  /// `file` is already open. Throws if it is a pack with an unsound header.
  static Link to(std::filesystem::path path, SourcePtr file);

  std::filesystem::path path;
  SourcePtr file;
  /// Nothing unless the file is a pack.
  std::optional<Header> header;
};

/// A file, then its base if it has one, then that one's base, and so on.
using Chain = std::vector<Link>;

struct BaseSearch {
  /// If not empty, the first base is this file.
  std::filesystem::path given;
  /// Judge a base that is not a pack by all of its bytes, and not by a sample.
  bool is_thorough = false;
  RunOptions run;
};

Chain follow_bases(Link first, const BaseSearch& search = {});

/// Where the base of the delta at `path` is looked for, in order: under its name, and under those
/// that packing or unpacking it would have given it. They need not exist.
std::vector<std::filesystem::path> places_of_base(const std::filesystem::path& path,
                                                  const std::string& name);

/// Whether a place of a base is not a symbolic link that leads out of its folder.
bool stays_in_folder(const std::filesystem::path& place);

/// False if either does not exist.
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);
bool holds_file(const Chain& chain, const std::filesystem::path& path);

}  // namespace ckpt::ckz
