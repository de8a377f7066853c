#include "ops/encodings.h"

#include <unordered_set>

#include "ops/keys.h"

namespace ckpt {
namespace {

std::string_view layer_of(std::string_view key) { return key.substr(0, key.rfind('.') + 1); }

bool names_scale(std::string_view key) {
  return keys::has_word(keys::last_segment(key),
                        {" scale", " zero", " absmax ", " scb ", " quant "});
}

/// Indices are int64, and quantizers use nothing that wide.
bool could_be_codes(std::string_view key, const Tensor& tensor) {
  const DType dtype = tensor.dtype;
  const bool is_narrow = width(dtype) <= (is_floating(component(dtype)) ? 1 : 4);
  return is_narrow && dtype != DType::boolean && tensor.shape.size() >= 2 &&
         !keys::has_word(keys::last_segment(key), {" mask "});
}

}  // namespace

std::vector<bool> find_encoded(const Target& set) {
  std::vector<bool> encoded(set.keys.size());
  std::unordered_set<std::string_view> with_codes;
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    const TensorNode& node = *set.set.tensors[i].node();
    const std::string& key = set.keys[i];
    encoded[i] = node.special || !is_number(node.tensor.dtype);
    if (!could_be_codes(key, node.tensor)) continue;
    with_codes.insert(layer_of(key));
    encoded[i] = encoded[i] ||
                 (!is_floating(node.tensor.dtype) &&
                  keys::has_word(keys::last_segment(key), {" weight ", " qweight ", " blocks "}));
  }
  if (with_codes.empty()) return encoded;

  std::unordered_set<std::string_view> quantized;
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    std::string_view layer = layer_of(set.keys[i]);
    // bitsandbytes has its scales under the weight's own name.
    if (!with_codes.contains(layer) && layer.ends_with("weight.")) {
      layer.remove_suffix(std::string_view("weight.").size());
    }
    if (!with_codes.contains(layer) || !names_scale(set.keys[i])) continue;
    encoded[i] = true;
    quantized.insert(layer);
  }
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    encoded[i] = encoded[i] || (quantized.contains(layer_of(set.keys[i])) &&
                                could_be_codes(set.keys[i], set.set.tensors[i].node()->tensor));
  }
  return encoded;
}

}  // namespace ckpt
