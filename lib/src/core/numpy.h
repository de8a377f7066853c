#pragma once

#include <optional>

#include "ckpt/value.h"

namespace ckpt {

/// A numeric numpy array, read from the record of how numpy would rebuild it.
struct NumpyArray {
  DType dtype = DType::float64;
  Shape shape;
  bool fortran = false;
  bool big_endian = false;
  /// Owned by the value's arena. Empty if there is a `source`.
  Bytes bytes;
  /// Set where a reader left the bytes in the file, as a storage.
  SourcePtr source;
};

std::optional<NumpyArray> numpy_array(Value value);
std::optional<NumpyArray> numpy_scalar(Value value);

}  // namespace ckpt
