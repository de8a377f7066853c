#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "config/config.h"
#include "detection/coco.h"
#include "images/decoder.h"

/// Where an image's pixels and boxes go in a model's input.
namespace ckpt::train {

struct Extent {
  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// A part of an image, resized and perhaps mirrored, in the top left corner of an input.
struct Frame {
  Region region;
  Extent size;
  bool mirrored = false;
};

/// Centre x, centre y, width and height, as shares of an extent.
using UnitBox = std::array<float, 4>;

/// Chooses sizes, crops and flips.
class Framer {
 public:
  /// `image.size` must be a height and a width. Outside training nothing is random.
  Framer(ImageConfig image, FramingConfig framing, bool is_training);

  /// Images that are stretched take their size from `batch_seed`, so that none needs padding.
  Frame frame(const Region& whole, std::uint64_t seed, std::uint64_t batch_seed) const;

  /// The size of a batch that holds these frames.
  Extent canvas(std::span<const Frame> frames, Extent least) const;
  /// At each scale, that of a batch of all these images and their crops, as far as sizes are
  /// stated.
  std::vector<Extent> largest_canvases(std::span<const CocoImage> images, Extent least) const;

 private:
  Extent resized(const Region& region, Extent scale) const;

  ImageConfig image_;
  FramingConfig framing_;
  std::vector<Extent> scales_;
  bool is_training_;
};

/// The part of `box` within `region`, from the region's corner, if there is any.
std::optional<Box> visible_part(const Box& box, const Region& region);

/// What the frame shows of an image's box, as shares of `unit`; nothing if it shows none of it.
std::optional<UnitBox> to_input(const Box& box, const Frame& frame, Extent unit);

}  // namespace ckpt::train
