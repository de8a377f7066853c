#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ckpt/tensor.h"

namespace ckpt::safetensors {

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr std::string_view kRecipeKey = "ckpt.recipe";

/// The first part of `Origin::content`: all that a header says but the recipe, in a form that does
/// not depend on how the JSON is spelled. docs/recipe.md specifies it.
class Structure {
 public:
  explicit Structure(const std::map<std::string, std::string>& metadata);
  /// Tensors come in the order of their data.
  void add(std::string_view key, const Tensor& tensor);
  SourcePtr finish() { return memory_source(std::move(bytes_)); }

 private:
  std::string bytes_;
};

}  // namespace ckpt::safetensors
