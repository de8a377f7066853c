#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace ckpt::train {

/// In pixels, whose edges lie at whole numbers.
struct Region {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;
};

/// Four bytes a pixel: red, green, blue and one that means nothing.
struct Pixels {
  static constexpr std::size_t kBytes = 4;

  Pixels(std::size_t width, std::size_t height, Region wanted);
  std::uint8_t* row(std::size_t y) const { return data.get() + y * width * kBytes; }

  std::size_t width;
  std::size_t height;
  /// Where the region that was asked for lies among them.
  Region wanted;
  std::unique_ptr<std::uint8_t[]> data;  // NOLINT(modernize-avoid-c-arrays): not zeroed.
};

/// One file's pixels, as they are stored. It may decode once.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// At least `region`, which may be reduced by a factor of up to `reduction` if that saves work.
  virtual Pixels decode(Region region, double reduction) = 0;

  std::int64_t width = 0;
  std::int64_t height = 0;
  /// A TIFF structure, or empty.
  std::string exif;
};

/// These read the header. `bytes` must outlive the decoder.
std::unique_ptr<Decoder> jpeg_decoder(std::string_view bytes);
std::unique_ptr<Decoder> png_decoder(std::string_view bytes);

inline Pixels::Pixels(std::size_t width, std::size_t height, Region wanted)
    : width(width),
      height(height),
      wanted(wanted),
      data(new std::uint8_t[width * height * kBytes]) {}

}  // namespace ckpt::train
