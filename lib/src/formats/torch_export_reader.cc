#include "formats/torch_export_reader.h"

#include <array>
#include <map>

#include "formats/graph_limits.h"
#include "formats/json_file.h"
#include "formats/readers.h"
#include "formats/tensor_fields.h"
#include "formats/torch_zip_reader.h"

namespace ckpt {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kWeightsFolder = "data/weights/";

Shape integers_in(const Json& list) {
  Shape integers;
  for (const Json& item : list) integers.push_back(integer_in(item.at("as_int")));
  return integers;
}

class ExportReader {
 public:
  ExportReader(zip::Reader& zip, Checkpoint& into)
      : zip_(zip), into_(into), big_endian_(is_big_endian(zip)) {}

  /// Older releases keep the state dict as a `torch.save` file, and all keep subclasses so.
  Value nested(const std::string& record) {
    if (const auto known = nested_.find(record); known != nested_.end()) return known->second;
    const SourcePtr file = present(zip_.take_metadata(record), record);
    const Checkpoint member = read_member(read_saved_file, file, into_.origin.file, into_);
    members_.add(member.root(), member.origin.content.front()->size());
    into_.borrow_from(member);
    return nested_[record] = member.root();
  }

  /// What the values that were read took to spell.
  std::uint64_t metadata_bytes() const { return members_.pickle_bytes() + config_bytes_; }

  Value state_dict(const std::string& config_record) {
    const SourcePtr config = present(zip_.take_metadata(config_record), config_record);
    config_bytes_ += config->size();
    into_.origin.content.push_back(config);
    const Value state = into_.arena().ordered_dict();
    with_json(config, config_record, [&](const Json& json) {
      std::vector<std::pair<std::string, std::string>> weights;
      for (const auto& [key, weight] : json.at("config").items()) {
        weights.emplace_back(weight.at("path_name"), key);
      }
      // Records are numbered in the order of the state dict.
      std::ranges::stable_sort(weights, {}, [](const auto& weight) {
        return std::pair(weight.first.size(), std::string_view(weight.first));
      });
      for (const auto& [name, key] : weights) {
        const Json& weight = json.at("config").at(key);
        const std::string record = config_record.substr(0, config_record.rfind('/') + 1) + name;
        state.object()->add(
            into_.arena(), key,
            weight.at("use_pickle") ? nested(record) : raw(record, weight.at("tensor_meta")));
      }
    });
    return state;
  }

 private:
  static SourcePtr present(SourcePtr record, const std::string& name) {
    if (!record) fail(Fault::damaged, "the record {} is missing from the archive", name);
    return record;
  }

  Value raw(const std::string& record, const Json& meta) {
    Tensor tensor{.dtype = exported_dtype(integer_in(meta.at("dtype"))),
                  .shape = integers_in(meta.at("sizes")),
                  .strides = integers_in(meta.at("strides")),
                  .offset = integer_in(meta.at("storage_offset").at("as_int"))};
    StoragePtr& storage = storages_[record];
    if (!storage) {
      const SourcePtr bytes = present(zip_.take(record), record);
      // Views of other dtypes may share it, and leave a part of an element at its end.
      const bool is_typed = bytes->size() % width(tensor.dtype) == 0;
      if (!is_typed && big_endian_)
        fail(Fault::damaged, "the record {} ends within a value", record);
      storage =
          std::make_shared<Storage>(Storage{in_host_order(bytes, tensor.dtype, big_endian_),
                                            is_typed ? std::optional(tensor.dtype) : std::nullopt});
      into_.origin.content.push_back(storage->bytes);
    }
    tensor.storage = storage;
    if (storage->bytes->size() == 0 && element_count(tensor.shape) > 0U) {
      fail(Fault::unsupported, "it was exported with fake or meta weights, so {} holds no data",
           record);
    }
    fields::check_bounds(tensor);
    return into_.arena().tensor(std::move(tensor));
  }

  zip::Reader& zip_;
  Checkpoint& into_;
  bool big_endian_;
  std::map<std::string, StoragePtr> storages_;
  std::map<std::string, Value> nested_;
  GraphCheck members_;
  std::uint64_t config_bytes_ = 0;
};

}  // namespace

DType exported_dtype(std::int64_t number) {
  static const std::map<std::int64_t, DType> dtypes{{1, DType::uint8},
                                                    {2, DType::int8},
                                                    {3, DType::int16},
                                                    {4, DType::int32},
                                                    {5, DType::int64},
                                                    {6, DType::float16},
                                                    {7, DType::float32},
                                                    {8, DType::float64},
                                                    {9, DType::complex32},
                                                    {10, DType::complex64},
                                                    {11, DType::complex128},
                                                    {12, DType::boolean},
                                                    {13, DType::bfloat16},
                                                    {28, DType::uint16},
                                                    {29, DType::float8_e4m3fn},
                                                    {30, DType::float8_e5m2},
                                                    {31, DType::float8_e4m3fnuz},
                                                    {32, DType::float8_e5m2fnuz},
                                                    {33, DType::float8_e8m0fnu},
                                                    {34, DType::uint32},
                                                    {35, DType::uint64}};
  const auto found = dtypes.find(number);
  if (found == dtypes.end()) {
    fail(Fault::unsupported, "a tensor has the unknown dtype number {}", number);
  }
  return found->second;
}

Value read_exported_tensors(zip::Reader& zip, const std::string& config_record, Checkpoint& into) {
  ExportReader reader(zip, into);
  Value state = reader.state_dict(config_record);
  check_graph(state, reader.metadata_bytes());
  return state;
}

void read_torch_export(zip::Reader& zip, Checkpoint& into) {
  ExportReader reader(zip, into);
  const Value models = into.arena().object(Object::Form::dict);
  for (std::string_view name : zip.names()) {
    const std::string record(name);
    if (name.starts_with(kWeightsFolder)) {
      name.remove_prefix(kWeightsFolder.size());
    } else if (name != "serialized_state_dict.pt") {
      continue;
    }
    constexpr std::string_view kConfig = "_weights_config.json";
    if (name.ends_with(kConfig)) {
      models.object()->add(into.arena(), name.substr(0, name.size() - kConfig.size()),
                           reader.state_dict(record));
    }
    if (name.ends_with(".pt")) {
      models.object()->add(into.arena(), name.substr(0, name.size() - 3), reader.nested(record));
    }
  }
  const std::vector<Object::Entry>& found = models.object()->entries;
  if (found.empty()) {
    fail(Fault::unsupported, "a torch.export archive without a state dict, such as a compiled one");
  }
  into.root() = found.size() == 1 ? found.front().value : models;
  into.origin.format = Format::torch_export;
  check_graph(into.root(), reader.metadata_bytes());
  name_records(into.root());
}

}  // namespace ckpt
