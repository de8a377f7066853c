#pragma once

#include "config/config.h"
#include "images/decoder.h"
#include "random.h"

/// The part of an image that a classifier sees.
namespace ckpt::train {

/// A part with a random share of the area and a random aspect ratio, if the config asks for one.
Region training_crop(const Region& whole, const ImageConfig& config, Random& random);

/// The middle, in the proportions of `config.size`, if the config asks for a crop of either kind.
Region validation_crop(const Region& whole, const ImageConfig& config);

}  // namespace ckpt::train
