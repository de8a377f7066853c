#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ckpt/value.h"

/// Reading the fields that describe a tensor. Each function throws if its field is malformed.
namespace ckpt::fields {

[[noreturn]] void malformed(std::string_view what);

Value at(std::span<const Value> values, std::size_t index);
std::int64_t count_in(Value value);
bool is_true(Value value);
/// From a tuple, a list or a `torch.Size`.
Shape counts_in(Value value);
Shape shape_in(Value value);
DType dtype_in(Value value);
const Tensor& tensor_in(Value value);
/// Nothing for an untyped storage.
std::optional<DType> element_of(Value storage_class);

/// The storage that is `count` elements of `whole`, from `offset`.
StoragePtr window_on(const StoragePtr& whole, Value offset, Value count);

/// Once a tensor has passed this, no arithmetic on its sizes overflows and no read overruns.
void check_bounds(const Tensor& tensor);

}  // namespace ckpt::fields
