#pragma once

#include <filesystem>

/// What writing a file and writing a directory atomically have in common.
namespace ckpt {

std::filesystem::path parent_of(const std::filesystem::path& path);

/// An unused hidden name beside `path`. Whoever creates it should hold an `flock` on it.
std::filesystem::path new_temporary_for(const std::filesystem::path& path);
/// Removes the temporaries for `path` that nobody holds a lock on.
void sweep_temporaries(const std::filesystem::path& path);

/// Removes what it can of a file or a tree, following no links.
void remove_tree(const std::filesystem::path& path);

void sync_directory(const std::filesystem::path& directory);

[[noreturn]] void fail_exists(const std::filesystem::path& path);

}  // namespace ckpt
