#pragma once

#include <memory>
#include <string>

#include "images/decoder.h"
#include "images/resample.h"

namespace ckpt::train {

/// A JPEG or a PNG, told by its content, and turned upright as its EXIF says. Errors name the file.
class ImageFile {
 public:
  /// Reads the file and its header.
  explicit ImageFile(std::string path);
  ImageFile(const ImageFile&) = delete;
  ImageFile& operator=(const ImageFile&) = delete;

  std::int64_t width() const { return is_transposed() ? decoder_->height : decoder_->width; }
  std::int64_t height() const { return is_transposed() ? decoder_->width : decoder_->height; }
  Region whole() const;
  /// Takes the pixels as they are stored.
  void ignore_orientation() { orientation_ = 1; }

  /// Only one of these may be called, and once. `region` must lie within the image.
  void render(Region region, const Rendering& rendering, Canvas canvas);
  void check_all_data();

 private:
  bool is_transposed() const { return orientation_ >= 5; }

  std::string path_;
  std::string bytes_;
  std::unique_ptr<Decoder> decoder_;
  unsigned orientation_ = 1;
};

}  // namespace ckpt::train
