#include "detection/framing.h"

#include <algorithm>
#include <cmath>

#include "images/crops.h"
#include "random.h"

namespace ckpt::train {

Framer::Framer(ImageConfig image, FramingConfig framing, bool is_training)
    : image_(std::move(image)), framing_(std::move(framing)), is_training_(is_training) {
  for (const std::int64_t scale : framing_.scales) scales_.push_back({scale, scale});
  if (scales_.empty() || !is_training) scales_ = {{image_.size[0], image_.size[1]}};
}

Extent Framer::resized(const Region& region, Extent scale) const {
  if (framing_.max_size == 0) return scale;
  const double shorter = std::min(region.width, region.height);
  const double longer = std::max(region.width, region.height);
  // Rounded as transformers' image processor rounds.
  const double side = std::min<double>(scale.height, framing_.max_size * shorter / longer);
  const auto short_side = std::max<std::int64_t>(1, std::llrint(side));
  const auto long_side = std::max<std::int64_t>(short_side, side * longer / shorter);
  return region.width < region.height ? Extent{long_side, short_side}
                                      : Extent{short_side, long_side};
}

Frame Framer::frame(const Region& whole, std::uint64_t seed, std::uint64_t batch_seed) const {
  if (!is_training_) return {whole, resized(whole, scales_.front())};
  constexpr std::uint64_t kScaleStream = 1;
  Random scale_random({framing_.max_size == 0 ? batch_seed : seed, kScaleStream});
  const Extent scale = scales_[scale_random.below(std::ssize(scales_))];
  Random random({seed});
  const bool crops = !image_.crop_scale.empty() && random.between(0, 1) < framing_.crop_probability;
  const Region region = crops ? training_crop(whole, image_, random) : whole;
  return {region, resized(region, scale), image_.flip && random.coin()};
}

Extent Framer::canvas(std::span<const Frame> frames, Extent least) const {
  const auto padded = [&](std::int64_t side) {
    return (side + framing_.pad_multiple - 1) / framing_.pad_multiple * framing_.pad_multiple;
  };
  for (const Frame& frame : frames) {
    least = {std::max(least.height, padded(frame.size.height)),
             std::max(least.width, padded(frame.size.width))};
  }
  return least;
}

std::vector<Extent> Framer::largest_canvases(std::span<const CocoImage> images,
                                             Extent least) const {
  std::vector<Extent> canvases;
  for (const Extent scale : scales_) {
    // Stretched images are never padded to the program's size, which would hide a wrong setting.
    Extent largest = framing_.max_size == 0 ? Extent() : least;
    for (const CocoImage& image : images) {
      const bool is_stated = image.width > 0 && image.height > 0;
      const Region whole{0, 0, is_stated ? image.width : 1.0, is_stated ? image.height : 1.0};
      largest = canvas(std::array{Frame{whole, resized(whole, scale)}}, largest);
    }
    for (const double ratio : image_.crop_ratio) {
      const Region crop{0, 0, ratio, 1};
      if (!is_training_ || image_.crop_scale.empty()) break;
      largest = canvas(std::array{Frame{crop, resized(crop, scale)}}, largest);
    }
    canvases.push_back(largest);
  }
  return canvases;
}

std::optional<Box> visible_part(const Box& box, const Region& region) {
  // Less than this is rounding, and might have no area in float32.
  constexpr double kLeastPixels = 1e-3;
  const double left = std::max(box.x - region.x, 0.0);
  const double top = std::max(box.y - region.y, 0.0);
  const double width = std::min(box.x + box.width - region.x, region.width) - left;
  const double height = std::min(box.y + box.height - region.y, region.height) - top;
  if (std::min(width, height) < kLeastPixels) return std::nullopt;
  return Box{left, top, width, height};
}

std::optional<UnitBox> to_input(const Box& box, const Frame& frame, Extent unit) {
  const Region& region = frame.region;
  const std::optional<Box> part = visible_part(box, region);
  if (!part) return std::nullopt;
  const double centre_x = part->x + part->width / 2;
  const double x_scale = frame.size.width / (region.width * unit.width);
  const double y_scale = frame.size.height / (region.height * unit.height);
  return UnitBox{
      static_cast<float>((frame.mirrored ? region.width - centre_x : centre_x) * x_scale),
      static_cast<float>((part->y + part->height / 2) * y_scale),
      static_cast<float>(part->width * x_scale), static_cast<float>(part->height * y_scale)};
}

}  // namespace ckpt::train
