#pragma once

#include <string>

namespace ckpt {

/// Whether a pickle global only rebuilds tensors, PyTorch's own classes or plain data. It is a list
/// of names and not of packages: `torch` and `numpy` have functions that run code too.
bool is_known_global(const std::string& name);

}  // namespace ckpt
