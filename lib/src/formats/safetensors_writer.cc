#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "ckpt/limits.h"
#include "ckpt/text.h"
#include "ckpt/tree.h"
#include "core/bytes.h"
#include "core/dtype_table.h"
#include "core/fail.h"
#include "formats/safetensors_layout.h"
#include "formats/writers.h"

namespace ckpt {
namespace {

using Json = nlohmann::json;

void check_entries(const std::vector<Entry>& entries) {
  std::unordered_set<std::string_view> keys(entries.size());
  for (const Entry& entry : entries) {
    const auto refuse = [&](std::string_view why) {
      fail(Fault::unsupported, "safetensors cannot hold {}: {}; write a .pth file", entry.path,
           why);
    };
    const TensorNode* node = entry.node();
    if (node == nullptr) refuse("it is not a tensor");
    if (node->special) refuse(fmt::format("it is a {} tensor", name(node->special->layout)));
    const DType dtype = node->tensor.dtype;
    if (row_of(dtype).safetensors.empty()) refuse(fmt::format("it has no {}", name(dtype)));
    if (dtype == DType::float4_e2m1fn_x2 && node->tensor.shape.empty()) {
      refuse("a packed pair needs a dimension");
    }
    if (!is_utf8(entry.path) || entry.path == safetensors::kMetadataKey) {
      refuse("that is not a valid name");
    }
    if (!keys.insert(entry.path).second) refuse("two tensors have that name");
  }
}

class SafetensorsLayout final : public FileLayout {
 public:
  SafetensorsLayout(const Checkpoint& checkpoint, const std::string& recipe)
      : metadata_(checkpoint.metadata) {
    // transformers refuses a file that does not say this.
    metadata_.try_emplace("format", "pt");
    std::vector<Entry> entries = safetensors_entries(checkpoint);
    // Wider types first keep every tensor aligned.
    std::ranges::stable_sort(entries, std::greater<>(),
                             [](const Entry& entry) { return width(entry.node()->tensor.dtype); });

    safetensors::Structure structure(metadata_);
    content.resize(1);
    std::uint64_t end = 0;
    for (const Entry& entry : entries) {
      const Tensor& tensor = entry.node()->tensor;
      Shape shape = tensor.shape;
      if (tensor.dtype == DType::float4_e2m1fn_x2) shape.back() *= 2;
      tensors_ += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                              Json(entry.path).dump(), row_of(tensor.dtype).safetensors,
                              to_string(shape), end, end + tensor.nbytes());
      structure.add(entry.path, tensor);
      content.push_back(values(tensor));
      payloads.push_back({content.back(), end});
      end += tensor.nbytes();
    }
    content.front() = structure.finish();
    data_start_ = file_header(recipe).size();
    if (data_start_ > limits::kJsonBytes) {
      fail(Fault::unsupported, "too many tensors for one safetensors header");
    }
    for (Payload& payload : payloads) payload.offset += data_start_;
  }

  std::string header(std::size_t /*payload*/, std::uint32_t /*crc*/) const override { return {}; }

  void finish(const OutputFile& file, const std::vector<std::uint32_t>& /*crcs*/,
              const std::string& recipe) const override {
    const std::string header = file_header(recipe);
    if (header.size() != data_start_) throw std::logic_error("the recipe changed its length");
    file.write(0, bytes_of(header));
  }

 private:
  std::string file_header(const std::string& recipe) const {
    Json metadata = metadata_;
    if (!recipe.empty()) metadata[std::string(safetensors::kRecipeKey)] = recipe;
    std::string header = fmt::format(R"({:8}{{"{}":{}{}}})", "", safetensors::kMetadataKey,
                                     metadata.dump(), tensors_);
    header.resize((header.size() + 7) / 8 * 8, ' ');
    store<std::uint64_t>(header.data(), header.size() - sizeof(std::uint64_t));
    return header;
  }

  std::map<std::string, std::string> metadata_;
  /// The header's entries, each with a comma before it.
  std::string tensors_;
  std::uint64_t data_start_ = 0;
};

}  // namespace

std::vector<Entry> safetensors_entries(const Checkpoint& checkpoint) {
  std::vector<Entry> entries = list_values(checkpoint.root());
  const bool is_empty_dict = entries.size() == 1 && entries.front().slot == &checkpoint.root() &&
                             repr(checkpoint.root()) == "{}";
  if (is_empty_dict) entries.clear();
  check_entries(entries);
  return entries;
}

std::unique_ptr<FileLayout> lay_out_safetensors(const Checkpoint& checkpoint,
                                                const std::string& recipe) {
  return std::make_unique<SafetensorsLayout>(checkpoint, recipe);
}

}  // namespace ckpt
