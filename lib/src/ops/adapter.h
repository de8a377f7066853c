#pragma once

#include <string>
#include <vector>

#include "ckpt/checkpoint.h"

namespace ckpt {

/// A LoRA file, whichever library wrote it.
struct Adapter {
  /// What it has for one tensor of the base.
  struct Part {
    enum class Kind {
      layer,      ///< `weight += scale * up @ down`
      embedding,  ///< The same, transposed.
      bias,       ///< `bias += scale * up`
      whole,      ///< `up` takes the tensor's place.
    };

    Kind kind = Kind::layer;
    /// A key of the adapter, for messages and globs.
    std::string own_key;
    /// The base's key, as far as the adapter knows it. Kohya writes `_` for the module's dots.
    std::string key;
    Value up;
    Value down;
    double scale = 1;
    /// A module of `modules_to_save` is a copy, and so is tied to nothing.
    bool is_saved_module = false;
  };

  std::vector<Part> parts;
  bool has_underscores = false;
  bool has_config = false;
  bool fan_in_fan_out = false;
  bool ties_adapters = false;
};

/// Throws a refusal for any other kind of adapter. With `has_scale`, one that states no alpha has
/// the scale 1. The parts are valid while the checkpoint is.
Adapter read_adapter(const Checkpoint& checkpoint, bool has_scale, const RunOptions& run);

}  // namespace ckpt
