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
  for (const Json& item : list) integers.push_back(item.at("as_int"));
  return integers;
}

class ExportReader {
 public:
  ExportReader(zip::Reader& zip, Checkpoint& into)
      : zip_(zip), into_(into), big_endian_(is_big_endian(zip)) {}

  /// Older releases keep the state dict as a `torch.save` file, and all keep subclasses so.
  Value nested(const std::string& record) {
    const Checkpoint member = read_member(read_saved_file, take(record), into_.origin.file, into_);
    into_.borrow_from(member);
    return member.root();
  }

  Value state_dict(const std::string& config_record) {
    const SourcePtr config = take(config_record);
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
  SourcePtr take(const std::string& name) {
    SourcePtr record = zip_.take(name);
    if (!record) fail(Fault::damaged, "the record {} is missing from the archive", name);
    return record;
  }

  Value raw(const std::string& record, const Json& meta) {
    Tensor tensor{.dtype = exported_dtype(meta.at("dtype")),
                  .shape = integers_in(meta.at("sizes")),
                  .strides = integers_in(meta.at("strides")),
                  .offset = meta.at("storage_offset").at("as_int")};
    StoragePtr& storage = storages_[record];
    if (!storage) {
      storage = std::make_shared<Storage>(
          Storage{in_host_order(take(record), tensor.dtype, big_endian_), tensor.dtype});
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
};

}  // namespace

DType exported_dtype(int number) {
  static const std::map<int, DType> dtypes{{1, DType::uint8},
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
  return ExportReader(zip, into).state_dict(config_record);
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
  check_graph(into.root(), limits::kJsonBytes, [](const Entry& entry) { name_records(entry); });
}

}  // namespace ckpt
