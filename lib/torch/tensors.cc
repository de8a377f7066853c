#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <map>

#include "ckpt/error.h"
#include "ckpt/torch.h"
#include "io/pass.h"
#include "ops/alias_index.h"

namespace ckpt {
namespace {

using at::ScalarType;
using Pair = std::pair<DType, ScalarType>;

constexpr auto kScalarTypes = std::to_array<Pair>({
    {DType::float64, ScalarType::Double},
    {DType::float32, ScalarType::Float},
    {DType::float16, ScalarType::Half},
    {DType::bfloat16, ScalarType::BFloat16},
    {DType::float8_e4m3fn, ScalarType::Float8_e4m3fn},
    {DType::float8_e4m3fnuz, ScalarType::Float8_e4m3fnuz},
    {DType::float8_e5m2, ScalarType::Float8_e5m2},
    {DType::float8_e5m2fnuz, ScalarType::Float8_e5m2fnuz},
    {DType::float8_e8m0fnu, ScalarType::Float8_e8m0fnu},
    {DType::complex128, ScalarType::ComplexDouble},
    {DType::complex64, ScalarType::ComplexFloat},
    {DType::complex32, ScalarType::ComplexHalf},
    {DType::int64, ScalarType::Long},
    {DType::int32, ScalarType::Int},
    {DType::int16, ScalarType::Short},
    {DType::int8, ScalarType::Char},
    {DType::uint64, ScalarType::UInt64},
    {DType::uint32, ScalarType::UInt32},
    {DType::uint16, ScalarType::UInt16},
    {DType::uint8, ScalarType::Byte},
    {DType::boolean, ScalarType::Bool},
    {DType::float4_e2m1fn_x2, ScalarType::Float4_e2m1fn_x2},
    {DType::bits16, ScalarType::Bits16},
    {DType::bits8, ScalarType::Bits8},
    {DType::bits4x2, ScalarType::Bits4x2},
    {DType::bits2x4, ScalarType::Bits2x4},
    {DType::bits1x8, ScalarType::Bits1x8},
});

DType dtype_of(const at::Tensor& tensor) {
  const auto* found = std::ranges::find(kScalarTypes, tensor.scalar_type(), &Pair::second);
  if (found == kScalarTypes.end() || tensor.layout() != at::kStrided || tensor.is_meta() ||
      tensor.is_nested()) {
    throw Error(Fault::unsupported, c10::str("a ", tensor.toString(), " is not plain dense data"));
  }
  return found->first;
}

}  // namespace

ScalarType scalar_type_of(DType dtype) {
  const auto* found = std::ranges::find(kScalarTypes, dtype, &Pair::first);
  if (found == kScalarTypes.end()) {
    throw Error(Fault::unsupported, c10::str("a ", name(dtype), " tensor is not plain dense data"));
  }
  return found->second;
}

std::vector<at::Tensor> to_aten(const std::vector<Tensor>& tensors, const RunOptions& run) {
  std::vector<TensorNode> nodes;
  nodes.reserve(tensors.size());
  AliasIndex aliases;
  std::vector<at::Tensor> results;
  std::vector<Item> items;
  std::vector<std::byte*> destinations;
  for (const Tensor& tensor : tensors) {
    nodes.push_back({.tensor = tensor});
    if (const std::size_t first = aliases.add(nodes.back(), results.size());
        first < results.size()) {
      results.push_back(results[first].detach());
      continue;
    }
    items.push_back({values(tensor)});
    results.push_back(at::empty(tensor.shape, at::TensorOptions(scalar_type_of(tensor.dtype))));
    destinations.push_back(static_cast<std::byte*>(results.back().mutable_data_ptr()));
  }
  Pass(std::move(items)).run(run, [&](Span& span) {
    while (const auto block = span.next()) {
      std::ranges::copy(block->first, destinations[span.item] + block->offset);
    }
  });
  return results;
}

std::vector<Tensor> from_aten(const std::vector<at::Tensor>& tensors) {
  std::map<std::pair<const c10::StorageImpl*, DType>, StoragePtr> storages;
  std::vector<Tensor> results;
  for (const at::Tensor& tensor : tensors) {
    const DType dtype = dtype_of(tensor);
    StoragePtr& storage = storages[{tensor.storage().unsafeGetStorageImpl(), dtype}];
    if (!storage) {
      const auto count = static_cast<std::int64_t>(tensor.storage().nbytes() / width(dtype));
      const auto whole = std::make_shared<const at::Tensor>(
          at::empty({0}, tensor.options()).set_(tensor.storage(), 0, {count}, {1}).cpu());
      const Bytes bytes(static_cast<const std::byte*>(whole->const_data_ptr()), whole->nbytes());
      storage = std::make_shared<Storage>(Storage{memory_source(bytes, whole), dtype});
    }
    results.push_back({dtype, tensor.is_conj(), tensor.is_neg(), tensor.sizes().vec(),
                       tensor.strides().vec(), tensor.storage_offset(), storage});
  }
  return results;
}

}  // namespace ckpt
