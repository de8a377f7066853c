#include "images/crops.h"

#include <algorithm>
#include <cmath>

namespace ckpt::train {
namespace {

/// `share` of each side of the largest centred region with this ratio of width to height.
Region middle(const Region& whole, double ratio, double share) {
  const double width = std::min(whole.width, whole.height * ratio) * share;
  const double height = std::min(whole.height, width / ratio);
  return {(whole.width - width) / 2, (whole.height - height) / 2, width, height};
}

}  // namespace

Region training_crop(const Region& whole, const ImageConfig& config, Random& random) {
  if (config.crop_scale.empty()) return validation_crop(whole, config);
  const double narrowest = config.crop_ratio[0];
  const double widest = config.crop_ratio[1];
  constexpr int kTries = 10;
  for (int i = 0; i < kTries; ++i) {
    const double area =
        whole.width * whole.height * random.between(config.crop_scale[0], config.crop_scale[1]);
    const double ratio = std::exp(random.between(std::log(narrowest), std::log(widest)));
    const double width = std::round(std::sqrt(area * ratio));
    const double height = std::round(std::sqrt(area / ratio));
    if (std::min(width, height) < 1 || width > whole.width || height > whole.height) continue;
    return {std::floor(random.between(0, whole.width - width + 1)),
            std::floor(random.between(0, whole.height - height + 1)), width, height};
  }
  return middle(whole, std::clamp(whole.width / whole.height, narrowest, widest), 1);
}

Region validation_crop(const Region& whole, const ImageConfig& config) {
  if (!config.val_crop && config.crop_scale.empty()) return whole;
  constexpr double kUsualShare = 0.875;
  return middle(whole, static_cast<double>(config.size[1]) / static_cast<double>(config.size[0]),
                config.val_crop.value_or(kUsualShare));
}

}  // namespace ckpt::train
