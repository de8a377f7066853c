#include "data/class_folders.h"

#include <algorithm>
#include <array>

#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "fingerprint.h"
#include "io/parallel.h"

namespace ckpt::train {
namespace fs = std::filesystem;
namespace {

constexpr int kMostDepth = 32;

/// In order of name, without what archivers, editors and file servers leave behind.
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, error), {});
  if (error) fail(Fault::io, "{}: cannot list: {}", folder.string(), error.message());
  std::erase_if(entries, [](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
  });
  std::ranges::sort(
      entries, {}, [](const auto& entry) -> auto& { return entry.path().native(); });
  return entries;
}

bool is_image(const fs::path& path) {
  constexpr std::array kRead{".jpg", ".jpeg", ".jpe", ".jfif", ".png"};
  constexpr std::array kUnread{".avif", ".bmp", ".gif", ".heic", ".jxl",
                               ".pgm",  ".ppm", ".tif", ".tiff", ".webp"};
  const std::string extension = lower_case(path.extension());
  if (std::ranges::count(kUnread, extension) > 0) {
    fail(Fault::unsupported, "{}: only JPEG and PNG images are read; convert or remove it",
         path.string());
  }
  return std::ranges::count(kRead, extension) > 0;
}

void collect(const fs::path& root, const std::string& folder, int depth,
             std::vector<std::string>& paths) {
  if (depth > kMostDepth) {
    fail(Fault::unsupported, "{}: folders nest over {} deep", (root / folder).string(), kMostDepth);
  }
  for (const fs::directory_entry& entry : entries_of(root / folder)) {
    std::string path = folder + "/" + entry.path().filename().string();
    if (entry.is_directory()) {
      collect(root, path, depth + 1, paths);
    } else if (is_image(entry.path())) {
      paths.push_back(std::move(path));
    }
  }
}

}  // namespace

std::string ClassFolders::digest() const {
  std::string names;
  for (const Image& image : images) append_sized(names, image.path);
  return fingerprint(names);
}

ClassFolders scan_class_folders(const fs::path& root, const std::vector<std::string>& classes) {
  std::vector<std::string> folders;
  for (const fs::directory_entry& entry : entries_of(root)) {
    if (entry.is_directory()) folders.push_back(entry.path().filename());
  }
  std::vector<std::vector<std::string>> paths(folders.size());
  parallel_for(folders.size(), thread_count({}),
               [&](std::size_t i, unsigned) { collect(root, folders[i], 0, paths[i]); });

  ClassFolders found{root, classes.empty() ? folders : classes};
  for (std::size_t i = 0; i < folders.size(); ++i) {
    const std::string name = (root / folders[i]).string();
    if (paths[i].empty()) {
      // It would shift the numbers of the classes after it.
      if (classes.empty()) fail(Fault::usage, "{}: the class has no JPEG or PNG image", name);
      continue;
    }
    const auto place = std::ranges::lower_bound(found.classes, folders[i]);
    if (place == found.classes.end() || *place != folders[i]) {
      fail(Fault::usage, "{}: the training set has no such class", name);
    }
    for (std::string& path : paths[i]) {
      found.images.push_back({std::move(path), place - found.classes.begin()});
    }
  }
  if (found.images.empty()) {
    fail(Fault::usage, "{}: it must hold a folder of images for each class", root.string());
  }
  return found;
}

}  // namespace ckpt::train
