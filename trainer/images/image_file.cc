#include "images/image_file.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"
#include "io/file.h"

namespace ckpt::train {
namespace {

constexpr std::int64_t kMostPixels = 1 << 28;
constexpr std::uint64_t kMostBytes = 1 << 30;

/// From 1 to 8. Like viewers, this ignores EXIF that it cannot read.
unsigned orientation_in(std::string_view tiff) {
  const bool is_big_endian = tiff.starts_with("MM");
  const auto number_at = [&](std::size_t offset, std::size_t size) {
    std::size_t number = 0;
    for (std::size_t i = 0; offset + size <= tiff.size() && i < size; ++i) {
      number = number << 8 |
               static_cast<std::uint8_t>(tiff[offset + (is_big_endian ? i : size - 1 - i)]);
    }
    return number;
  };
  constexpr std::size_t kEntryBytes = 12;
  constexpr std::size_t kOrientationTag = 0x112;
  const std::size_t directory = number_at(4, 4);
  for (std::size_t i = 0; i < number_at(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    const std::size_t value = number_at(entry + 8, 2);
    if (number_at(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return value;
  }
  return 1;
}

std::unique_ptr<Decoder> decoder_for(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xD8")) return jpeg_decoder(bytes);
  if (bytes.starts_with("\x89PNG")) return png_decoder(bytes);
  if (bytes.empty()) fail(Fault::damaged, "the file is empty (0 bytes)");
  fail(Fault::damaged, "its content is neither JPEG nor PNG{}",
       bytes.starts_with("RIFF") ? ", but WebP" : "");
}

}  // namespace

ImageFile::ImageFile(std::string path) : path_(std::move(path)) {
  naming(path_, [&] {
    const SourcePtr file = open_file(path_);
    if (file->size() > kMostBytes) {
      fail(Fault::unsupported, "it has {} bytes; the limit is {}", file->size(), kMostBytes);
    }
    bytes_ = peek(*file, 0, file->size());
    decoder_ = decoder_for(bytes_);
    if (width() * height() > kMostPixels) {
      fail(Fault::unsupported, "it has {} by {} pixels; the limit is {} in all", width(), height(),
           kMostPixels);
    }
  });
  orientation_ = orientation_in(decoder_->exif);
}

Region ImageFile::whole() const {
  return {0, 0, static_cast<double>(width()), static_cast<double>(height())};
}

void ImageFile::render(Region region, const Rendering& rendering, Canvas canvas) {
  // Turning the region and the canvas to the stored order spares turning the pixels.
  if (is_transposed()) {
    region = {region.y, region.x, region.height, region.width};
    canvas = canvas.transposed();
  }
  if (orientation_ == 2 || orientation_ == 3 || orientation_ == 7 || orientation_ == 8) {
    region.x = std::max(0.0, static_cast<double>(decoder_->width) - region.x - region.width);
    canvas = canvas.mirrored();
  }
  if (orientation_ == 3 || orientation_ == 4 || orientation_ == 6 || orientation_ == 7) {
    region.y = std::max(0.0, static_cast<double>(decoder_->height) - region.y - region.height);
    canvas = canvas.transposed().mirrored().transposed();
  }
  const double reduction = std::min(region.width / static_cast<double>(canvas.width),
                                    region.height / static_cast<double>(canvas.height));
  resample(naming(path_, [&] { return decoder_->decode(region, reduction); }), rendering, canvas);
}

void ImageFile::check_all_data() {
  ignore_orientation();
  naming(path_, [&] { decoder_->decode(whole(), kMostPixels); });
}

}  // namespace ckpt::train
