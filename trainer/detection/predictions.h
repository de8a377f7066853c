#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "detection/coco.h"

namespace ckpt::train {

/// One predicted object. Its numbers must be finite.
struct Detection {
  /// Indices into `Coco`.
  std::uint32_t image = 0;
  std::uint32_t category = 0;
  float score = 0;
  /// x, y, width and height in pixels.
  std::array<float, 4> xywh{};

  Box box() const { return {xywh[0], xywh[1], xywh[2], xywh[3]}; }
};

/// One rank's detections as bytes for the others.
std::string to_shard(std::span<const Detection> detections);

/// All ranks' detections by image, so that nothing depends on which rank saw which image.
std::vector<Detection> from_shards(const Coco& coco, std::span<const std::string> shards);

/// Writes COCO's result format, with enough digits that other evaluators get our figures from it.
void write_predictions(const std::filesystem::path& path, const Coco& coco,
                       std::span<const Detection> detections, unsigned threads);

}  // namespace ckpt::train
