#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "detection/framing.h"
#include "program/archive.h"

/// What a detector's arguments and results mean, by their names.
namespace ckpt::train {

/// These point into the archive, and are null for what it does not take.
struct DetectorInputs {
  /// Throws for an argument that the task cannot fill.
  explicit DetectorInputs(const Archive& program);

  bool takes_targets() const { return boxes != nullptr; }
  /// The least height and width of a batch: the program's own where they are fixed.
  Extent least_canvas() const;
  /// How many objects each image is padded to, if the fullest has `objects`.
  std::int64_t target_slots(std::int64_t objects) const;
  /// Throws unless the program takes such a batch.
  void check_batch(std::int64_t size, Extent canvas, std::int64_t objects) const;

  const Archive* program;
  const Port* images = nullptr;
  /// True on padding, as DETR's own is.
  const Port* mask = nullptr;
  /// The opposite, as transformers' is.
  const Port* pixel_mask = nullptr;
  const Port* boxes = nullptr;
  const Port* labels = nullptr;
  const Port* valid = nullptr;
};

/// A pair of outputs with classes and boxes.
struct Head {
  std::string logits;
  std::string boxes;
  /// For the names of its loss terms.
  std::string suffix;
  std::int64_t width = 0;
};

bool has_heads(const Archive& program);

/// The final prediction first, and then the auxiliary ones. Throws if there is none.
std::vector<Head> heads_of(const Archive& program);

}  // namespace ckpt::train
