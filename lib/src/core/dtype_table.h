#pragma once

#include <optional>
#include <string_view>

#include "ckpt/dtype.h"

namespace ckpt {

/// A dtype and its spellings, each empty where there is none.
struct DTypeRow {
  DType dtype;
  std::string_view name;
  std::size_t width;
  std::string_view storage_class;
  std::string_view safetensors;
  std::string_view numpy;
};

const DTypeRow& row_of(DType dtype);
std::optional<DType> dtype_spelled(std::string_view DTypeRow::*column, std::string_view spelling);

}  // namespace ckpt
