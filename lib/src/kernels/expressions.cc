// The tensors and sources that are computed from a tensor as they are read.

#include <algorithm>

#include "ckpt/tensor.h"
#include "ckpt/tree.h"
#include "core/fail.h"
#include "core/numpy.h"
#include "kernels/convert.h"
#include "kernels/mapped_source.h"
#include "kernels/strided_source.h"

namespace ckpt {
namespace {

/// A tensor shaped like `tensor`, whose storage is `rewrite` of its values in the order they are
/// stored in, if that order has no gaps or repeats, and otherwise in row-major order.
template <typename Rewrite>
Tensor restored(const Tensor& tensor, DType dtype, const std::string& location, Rewrite rewrite) {
  Tensor result{.dtype = dtype, .shape = tensor.shape, .strides = tensor.strides};
  Tensor as_stored = tensor.permuted(tensor.storage_order());
  if (!as_stored.is_contiguous()) {
    as_stored = tensor;
    result.strides = row_major_strides(tensor.shape);
  }
  result.storage = std::make_shared<Storage>(Storage{rewrite(values(as_stored)), dtype, location});
  return result;
}

}  // namespace

SourcePtr values(const Tensor& tensor) {
  if (!tensor.storage) fail(Fault::usage, "only a dense tensor has values of its own");
  SourcePtr stored = strided_source(tensor);
  if (!tensor.neg && !(tensor.conj && is_complex(tensor.dtype))) return stored;
  return mapped_source(std::move(stored), width(tensor.dtype), width(tensor.dtype),
                       [dtype = tensor.dtype, conj = tensor.conj, neg = tensor.neg](
                           Bytes, Buffer elements) { negate(dtype, elements, neg, neg != conj); });
}

Tensor compacted(const Tensor& tensor, const std::string& location) {
  return restored(tensor, tensor.dtype, location, [](SourcePtr bytes) { return bytes; });
}

Tensor cast(const Tensor& tensor, DType dtype, const std::string& label) {
  const DType from = tensor.dtype;
  if (from == dtype) return compacted(tensor, tensor.storage->location);
  if (!is_number(from) || !is_number(dtype) || is_complex(from) != is_complex(dtype)) {
    fail(Fault::refused, "{}: {} cannot be cast to {}", label, name(from), name(dtype));
  }
  return restored(tensor, dtype, tensor.storage->location, [&](SourcePtr bytes) {
    return mapped_source(std::move(bytes), width(from), width(dtype), [=](Bytes in, Buffer out) {
      if (!convert(from, in, dtype, out)) {
        fail(Fault::refused, "{}: a value would overflow {}", label, name(dtype));
      }
    });
  });
}

std::optional<Tensor> as_numpy_array(Value value) {
  std::optional<NumpyArray> array = numpy_array(value);
  if (!array) return std::nullopt;
  SourcePtr bytes = array->source ? array->source : memory_source(array->bytes, nullptr);
  if (array->big_endian) {
    bytes = byte_swapped_source(std::move(bytes), width(component(array->dtype)));
  }
  if (array->fortran) std::ranges::reverse(array->shape);
  Tensor tensor = Tensor::over(std::move(bytes), array->dtype, std::move(array->shape));
  if (array->fortran) {
    std::ranges::reverse(tensor.shape);
    std::ranges::reverse(tensor.strides);
  }
  return tensor;
}

}  // namespace ckpt
