#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "detection/coco.h"
#include "images/image_file.h"

namespace ckpt::train {

/// An annotation file together with its images.
class ImageSet {
 public:
  /// Throws for a bad annotation, and for images that are not there.
  ImageSet(std::string file, std::filesystem::path folder);

  const Coco& coco() const { return coco_; }
  const std::string& file() const { return file_; }

  /// Turned the way that it was annotated. Throws if it has another size than the file says.
  std::unique_ptr<ImageFile> open(std::size_t image) const;

  /// Whether it is no crowd, and has some area within its image.
  bool is_trained_on(const Annotation& annotation) const;

  /// How many images and boxes it has, and how many boxes training leaves out.
  std::string summary() const;
  /// Of all that training reads in the annotations.
  std::string digest() const;

  /// The label of each category.
  std::vector<std::int64_t> labels;

 private:
  void check_boxes() const;
  void find_images();

  std::string file_;
  std::filesystem::path folder_;
  Coco coco_;
};

}  // namespace ckpt::train
