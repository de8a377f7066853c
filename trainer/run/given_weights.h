#pragma once

#include <string>
#include <vector>

#include "fingerprint.h"
#include "model.h"

namespace ckpt::train {

/// How a file's tensors cover a model's state dict.
struct Coverage {
  /// For each weight of the model, what it is to hold. Null for those that the file does not give.
  std::vector<const Tensor*> sources;
  /// The same by name.
  NamedTensors taken;
  std::size_t afresh = 0;
  std::vector<std::string> unused;
};

/// Points into `given`, whose keys are normalized. It refuses, naming `source`, if a tensor is
/// missing or misshapen and no glob of `reinit` names it.
Coverage cover(const Model& model, const NamedTensors& given, const std::string& source,
               const std::vector<std::string>& reinit = {});

/// Fills the model's state dict, with the program's own values where there are no others.
void load_model(const Model& model, const Coverage& coverage);

}  // namespace ckpt::train
