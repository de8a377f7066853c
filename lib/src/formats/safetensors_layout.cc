#include "formats/safetensors_layout.h"

#include "core/bytes.h"

namespace ckpt::safetensors {

Structure::Structure(const std::map<std::string, std::string>& metadata) {
  append<std::uint64_t>(bytes_, metadata.size());
  for (const auto& [key, value] : metadata) {
    append_sized(bytes_, key);
    append_sized(bytes_, value);
  }
}

void Structure::add(std::string_view key, const Tensor& tensor) {
  append_sized(bytes_, key);
  append_sized(bytes_, name(tensor.dtype));
  append_sized(bytes_, to_string(tensor.shape));
}

}  // namespace ckpt::safetensors
