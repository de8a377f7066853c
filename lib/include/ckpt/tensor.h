#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/dtype.h"
#include "ckpt/run.h"
#include "ckpt/source.h"

namespace ckpt {

using Shape = std::vector<std::int64_t>;

/// `[2,3]`, or `[]` for no dimensions.
std::string to_string(const Shape& shape);
/// The element count, or nothing if a size is negative or the count overflows.
std::optional<std::uint64_t> element_count(const Shape& shape);
Shape row_major_strides(const Shape& shape);

/// Little-endian bytes that tensors view. Tensors are tied by holding the same `Storage`.
struct Storage {
  SourcePtr bytes;
  /// What the storage calls its elements; nothing for an untyped storage.
  std::optional<DType> element;
  /// A device label such as `cuda:0`, kept for writing.
  std::string location = "cpu";
};
using StoragePtr = std::shared_ptr<const Storage>;

/// A lazy, strided view of a storage. Copying it moves no data.
struct Tensor {
  DType dtype = DType::float32;
  /// The values are the stored ones with the imaginary sign, or the whole sign, flipped.
  bool conj = false;
  bool neg = false;
  Shape shape;
  /// In elements, as is `offset`. Never negative.
  Shape strides;
  std::int64_t offset = 0;
  StoragePtr storage;

  /// A row-major tensor on a storage of its own.
  static Tensor over(SourcePtr bytes, DType dtype, Shape shape);

  std::uint64_t numel() const;
  std::uint64_t nbytes() const { return numel() * width(dtype); }
  bool is_contiguous() const;
  /// The bytes of the storage from the first element to the last.
  Range extent() const;
  /// The dimensions from the largest stride to the smallest.
  std::vector<std::size_t> storage_order() const;
  Tensor permuted(const std::vector<std::size_t>& order) const;
  /// `length` indices of a dimension, from `start`.
  Tensor narrowed(std::size_t dim, std::int64_t start, std::int64_t length) const;
  /// The very same elements of the very same storage.
  bool is_alias_of(const Tensor& other) const;
};

/// The values in row-major order, with the conj and neg bits applied.
SourcePtr values(const Tensor& tensor);

/// The same values on a new storage that holds nothing else. A layout without gaps, such as
/// channels_last, is kept.
Tensor compacted(const Tensor& tensor, const std::string& location = "cpu");

/// The values in another dtype, rounded as PyTorch rounds, on a new storage. Reading it throws a
/// refusal that names `label` when a finite value would overflow.
Tensor cast(const Tensor& tensor, DType dtype, const std::string& label);

/// These give a row-major tensor on a new storage, and leave checking their arguments to the
/// caller.
Tensor reshaped(const Tensor& tensor, Shape shape);
Tensor concatenated(const std::vector<Tensor>& tensors, std::size_t dim);
Tensor index_selected(const Tensor& tensor, std::size_t dim,
                      const std::vector<std::int64_t>& indices);
Tensor zeros(DType dtype, Shape shape);

/// Reads all of `source` into `out`, which has its size, and checks the CRCs behind it.
void read_into(const SourcePtr& source, Buffer out, const RunOptions& run = {});
std::string read_all(const SourcePtr& source, const RunOptions& run = {});

}  // namespace ckpt
