#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "ckpt/limits.h"
#include "core/bytes.h"
#include "core/dtype_table.h"
#include "core/fail.h"
#include "formats/readers.h"
#include "formats/safetensors_layout.h"

namespace ckpt {
namespace {

using Json = nlohmann::json;

struct Described {
  Value key;
  std::optional<DType> dtype;
  bool has_shape = false;
  Shape shape;
  std::vector<std::uint64_t> offsets;
};

/// Reads the header as a stream of events: a tree of it would cost a kilobyte a tensor.
class HeaderReader final : public Json::json_sax_t {
 public:
  explicit HeaderReader(Checkpoint& into) : into_(into) {}

  std::vector<Described> tensors;

 private:
  enum Depth : std::size_t { outside, in_header, in_entry, in_field };

  bool key(std::string& key) override {
    if (depth_ == in_header) {
      in_metadata_ = key == safetensors::kMetadataKey;
      if (!in_metadata_) tensors.push_back({into_.arena().text(key)});
    }
    if (depth_ <= in_entry) field_ = key;
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == in_entry && in_metadata_) {
      into_.metadata[field_] = text;
    } else if (depth_ == in_entry && field_ == "dtype") {
      tensors.back().dtype = dtype_spelled(&DTypeRow::safetensors, text);
      if (!tensors.back().dtype) {
        fail(Fault::unsupported, "the tensor {} has the dtype {}, which PyTorch does not have",
             tensors.back().key.text(), text);
      }
    } else {
      return other_value();
    }
    return true;
  }

  bool number_unsigned(std::uint64_t number) override {
    if (depth_ != in_field || !is_known_field()) return other_value();
    Described& tensor = tensors.back();
    if (field_ == "data_offsets" && tensor.offsets.size() < 2) {
      tensor.offsets.push_back(number);
    } else if (field_ == "shape") {
      if (tensor.shape.size() == limits::kDimensions) {
        fail(Fault::unsupported, "the tensor {} has too many dimensions; the limit is {}",
             tensor.key.text(), limits::kDimensions);
      }
      tensor.shape.push_back(static_cast<std::int64_t>(number));
    } else {
      return other_value();
    }
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ == in_entry && !in_metadata_ && field_ == "shape") {
      tensors.back().has_shape = true;
      tensors.back().shape.clear();
    } else if (depth_ != in_entry || in_metadata_ || field_ != "data_offsets") {
      other_value();
    }
    return descend();
  }

  bool start_object(std::size_t /*size*/) override {
    return (depth_ <= in_header || other_value()) && descend();
  }
  bool end_array() override { return end_object(); }
  bool end_object() override { return depth_-- > outside; }
  bool null() override { return (depth_ == in_header && in_metadata_) || other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(std::int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return other_value();
  }
  bool binary(Json::binary_t& /*value*/) override { return other_value(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail(Fault::damaged, "the safetensors header is not valid JSON at byte {}",
         position + sizeof(std::uint64_t) - 1);
  }

  bool descend() {
    if (++depth_ > limits::kNesting) {
      fail(Fault::unsupported, "the safetensors header is nested too deep");
    }
    return true;
  }

  bool is_known_field() const {
    return in_metadata_ || field_ == "dtype" || field_ == "shape" || field_ == "data_offsets";
  }

  /// Only a field that the format does not define may hold anything.
  bool other_value() const {
    if (depth_ >= in_entry && !is_known_field()) return true;
    fail(Fault::damaged, "the safetensors header has a wrong kind of value under {}",
         in_metadata_ || tensors.empty() ? safetensors::kMetadataKey : tensors.back().key.text());
  }

  Checkpoint& into_;
  std::size_t depth_ = outside;
  bool in_metadata_ = false;
  std::string field_;
};

/// Of a repeated name the last one counts, as in the reference reader.
void drop_repeated(std::vector<Described>& tensors) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<std::string_view> seen(tensors.size(), &memory);
  for (auto tensor = tensors.rbegin(); tensor != tensors.rend(); ++tensor) {
    if (!seen.insert(tensor->key.text()).second) tensor->key = Value();
  }
  std::erase_if(tensors, [](const Described& tensor) { return !tensor.key.is_string(); });
}

void check_entry(Described& tensor) {
  const std::string_view key = tensor.key.text();
  if (!tensor.dtype || !tensor.has_shape || tensor.offsets.size() != 2) {
    fail(Fault::damaged, "the tensor {} lacks its dtype, shape or data_offsets", key);
  }
  Shape& shape = tensor.shape;
  if (tensor.dtype == DType::float4_e2m1fn_x2) {
    if (shape.empty() || shape.back() % 2 != 0) {
      fail(Fault::unsupported, "the F4 tensor {} has an odd last dimension", key);
    }
    shape.back() /= 2;
  }
  const auto count = element_count(shape);
  const Range range{tensor.offsets[0], tensor.offsets[1]};
  if (!count || range.end < range.begin || range.size() != *count * width(*tensor.dtype)) {
    fail(Fault::damaged, "the tensor {} is {} {}, which does not fit its bytes {} to {}", key,
         name(*tensor.dtype), to_string(shape), range.begin, range.end);
  }
}

}  // namespace

void read_safetensors(const SourcePtr& file, Checkpoint& into) {
  const auto header_size = load<std::uint64_t>(peek(*file, 0, sizeof(std::uint64_t)).data());
  if (header_size > limits::kJsonBytes) {
    fail(Fault::unsupported, "the safetensors header has {} bytes; the limit is {}", header_size,
         limits::kJsonBytes);
  }
  const std::uint64_t data_start = sizeof header_size + header_size;
  if (data_start > file->size()) {
    fail(Fault::damaged, "cut short: the file has {} bytes, but its header ends at byte {}",
         file->size(), data_start);
  }
  HeaderReader header(into);
  Json::sax_parse(peek(*file, sizeof header_size, header_size),
                  static_cast<Json::json_sax_t*>(&header));
  std::vector<Described>& tensors = header.tensors;
  drop_repeated(tensors);
  std::ranges::for_each(tensors, check_entry);
  if (!std::ranges::is_sorted(tensors, {}, &Described::offsets)) {
    std::ranges::stable_sort(tensors, {}, &Described::offsets);
  }

  Origin& origin = into.origin;
  origin.format = Format::safetensors;
  if (auto recipe = into.metadata.extract(std::string(safetensors::kRecipeKey))) {
    origin.recipe = memory_source(std::move(recipe.mapped()));
  }
  safetensors::Structure structure(into.metadata);
  origin.content.resize(1);
  into.root() = into.arena().object(Object::Form::dict);
  std::uint64_t end = data_start;
  for (Described& described : tensors) {
    const std::string_view key = described.key.text();
    if (described.offsets[0] != end - data_start) {
      fail(Fault::damaged, "the data of tensor {} overlaps the one before it or leaves a gap", key);
    }
    if (described.offsets[1] > file->size() - data_start) {
      fail(Fault::damaged,
           "cut short: the file has {} bytes, but its header describes {}; tensor {} is the first "
           "that is incomplete",
           file->size(), data_start + tensors.back().offsets[1], key);
    }
    const Range range{end, data_start + described.offsets[1]};
    end = range.end;
    origin.content.push_back(slice_source(file, range));
    Tensor tensor =
        Tensor::over(origin.content.back(), *described.dtype, std::move(described.shape));
    structure.add(key, tensor);
    into.root().object()->entries.push_back(
        {described.key, into.arena().tensor(std::move(tensor))});
  }
  if (end != file->size()) {
    fail(Fault::damaged, "{} bytes follow the last tensor", file->size() - end);
  }
  origin.content.front() = structure.finish();
}

}  // namespace ckpt
