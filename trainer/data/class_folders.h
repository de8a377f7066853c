#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace ckpt::train {

/// The images below a folder that has a folder for each class.
struct ClassFolders {
  struct Image {
    /// Relative to the root.
    std::string path;
    std::int64_t label;
  };

  std::filesystem::path root;
  /// Sorted, as torchvision's ImageFolder numbers them.
  std::vector<std::string> classes;
  std::vector<Image> images;

  /// Of the names alone.
  std::string digest() const;
};

/// With `classes`, folders are numbered by that list, and need not cover it.
ClassFolders scan_class_folders(const std::filesystem::path& root,
                                const std::vector<std::string>& classes = {});

}  // namespace ckpt::train
