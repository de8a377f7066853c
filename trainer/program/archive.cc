#include "program/archive.h"

#include <cmath>

#include "core/bytes.h"
#include "fingerprint.h"
#include "formats/json_file.h"
#include "formats/torch_export_reader.h"
#include "io/file.h"
#include "program/graph_json.h"

namespace ckpt::train {
namespace {

using Json = nlohmann::json;
using Role = StoredWeight::Role;

constexpr int kSchemaVersion = 8;
constexpr const char* kWeightsConfig = "data/weights/model_weights_config.json";
constexpr const char* kConstantsConfig = "data/constants/model_constants_config.json";

class ArchiveReader {
 public:
  ArchiveReader(const Json& json, std::uint64_t json_bytes,
                const std::map<std::string, Tensor>& stored, Archive& into)
      : json_(json), module_(json.at("graph_module")), stored_(stored), into_(into) {
    allowance_.earn(json_bytes);
  }

  void read() {
    if (const std::int64_t major = integer_in(json_.at("schema_version").at("major"));
        major != kSchemaVersion) {
      fail(Fault::unsupported, "its graph has schema version {}, and only {} is known", major,
           kSchemaVersion);
    }
    into_.graph = graph_from(module_.at("graph"));
    read_inputs();
    read_outputs();
    for (const auto& [symbol, range] : json_.at("range_constraints").items()) {
      const Json& least = range.at("min_val");
      const Json& most = range.at("max_val");
      into_.ranges[symbol] = {least.is_null() ? 0 : least.get<double>(),
                              most.is_null() ? INFINITY : most.get<double>()};
    }
    into_.guards = json_.value("guards_code", std::vector<std::string>());
  }

 private:
  const Json& call_signature() const {
    return module_.at("module_call_graph").at(0).at("signature");
  }

  std::vector<std::string> leaves_of(const char* spec) {
    return with_json(memory_source(call_signature().at(spec).get<std::string>()), spec,
                     [&](const Json& tree) { return leaf_names(tree.at(1), module_, allowance_); });
  }

  /// The graph's own names are lower-cased and made unique, so they are not the user's.
  std::vector<std::string> argument_names() {
    // The tree is (args, kwargs), so a leaf is 0.INDEX... or 1.NAME...
    std::vector<std::string> names = leaves_of("in_spec");
    for (std::string& name : names) {
      const bool is_positional = name.starts_with("0.");
      name.erase(0, 2);
      if (!is_positional) continue;
      const std::size_t index = std::strtoul(name.c_str(), nullptr, 10);
      name.replace(0, name.find('.'),
                   call_signature().at("forward_arg_names").at(index).get<std::string>());
      allowance_.spend(name.size());
    }
    return names;
  }

  const Json& meta_of(const Argument& value) const {
    return module_.at("graph").at("tensor_values").at(value.text);
  }

  Port port(const std::string& name, const Argument& value, std::size_t position) {
    const Json& meta = meta_of(value);
    Port port{name, exported_dtype(integer_in(meta.at("dtype"))),
              into_.graph.example_shapes.at(value.text)};
    port.position = position;
    for (const Json& size : meta.at("sizes")) {
      port.expressions.push_back(size.contains("as_expr") ? size.at("as_expr").at("expr_str") : "");
      allowance_.spend(sizeof(std::string) + port.expressions.back().size());
    }
    return port;
  }

  void add_weight(const std::string& name, Role role, std::size_t position) {
    const auto found = stored_.find(name);
    if (found == stored_.end()) {
      fail(Fault::unsupported, "{} is not stored as a plain dense tensor", name);
    }
    const bool requires_grad = meta_of(into_.graph.inputs[position]).at("requires_grad");
    into_.weights.push_back({name, role, requires_grad, found->second, position});
    weight_positions_.emplace(name, position);
  }

  void read_inputs() {
    const Json& specs = module_.at("signature").at("input_specs");
    const std::vector<std::string> names = argument_names();
    std::size_t leaf = 0;
    for (std::size_t i = 0; i < into_.graph.inputs.size(); ++i) {
      const Json& tagged = specs.at(i);
      const std::string kind = kind_of(tagged);
      const Json& spec = tagged.at(kind);
      if (kind == "parameter") {
        add_weight(spec.at("parameter_name"), Role::parameter, i);
      } else if (kind == "buffer") {
        add_weight(spec.at("buffer_name"),
                   spec.at("persistent") ? Role::buffer : Role::non_persistent_buffer, i);
      } else if (kind == "tensor_constant") {
        add_weight(spec.at("tensor_constant_name"), Role::constant, i);
      } else if (kind == "user_input" || kind == "constant_input") {
        if (leaf >= names.size()) fail(Fault::damaged, "its signature lacks an input");
        const std::string& name = names[leaf++];
        const Argument& value = into_.graph.inputs[i];
        if (value.kind != Argument::Kind::value) continue;
        if (!into_.graph.example_shapes.contains(value.text)) {
          fail(Fault::unsupported, "its argument {} is a dynamic number; make it a tensor", name);
        }
        into_.inputs.push_back(port(name, value, i));
      } else {
        fail(Fault::unsupported, "it takes a {}, which the trainer cannot supply", kind);
      }
    }
  }

  void read_outputs() {
    const Json& specs = module_.at("signature").at("output_specs");
    const std::vector<std::string> names = leaves_of("out_spec");
    std::size_t leaf = 0;
    for (std::size_t i = 0; i < into_.graph.outputs.size(); ++i) {
      const Json& tagged = specs.at(i);
      const std::string kind = kind_of(tagged);
      if (kind == "user_output") {
        if (leaf >= names.size()) fail(Fault::damaged, "its signature lacks an output");
        const std::string& name = names[leaf++];
        const Argument& value = into_.graph.outputs[i];
        if (into_.graph.example_shapes.contains(value.text)) {
          into_.outputs.push_back(port(name, value, i));
        }
      } else if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        const Json& name = tagged.at(kind).at(kind.substr(0, kind.find('_')) + "_name");
        const auto weight = weight_positions_.find(name.get<std::string>());
        if (weight == weight_positions_.end())
          fail(Fault::damaged, "it writes a weight that it lacks");
        into_.mutations.emplace_back(i, weight->second);
      } else if (kind != "user_input_mutation") {
        fail(Fault::unsupported, "it returns a {}; export the forward pass alone", kind);
      }
    }
  }

  const Json& json_;
  const Json& module_;
  const std::map<std::string, Tensor>& stored_;
  Archive& into_;
  std::map<std::string, std::size_t> weight_positions_;
  /// Many ports can repeat one long name or description.
  Allowance allowance_;
};

std::map<std::string, Tensor> stored_tensors(zip::Reader& zip, const std::string& file) {
  Checkpoint checkpoint;
  checkpoint.origin.file = file;
  std::map<std::string, Tensor> tensors;
  for (const char* config : {kWeightsConfig, kConstantsConfig}) {
    for (const auto& [key, value] :
         read_exported_tensors(zip, config, checkpoint).object()->entries) {
      const TensorNode* node = value.tensor();
      if (node != nullptr && !node->special) tensors.emplace(key.text(), node->tensor);
    }
  }
  return tensors;
}

std::string digest_of(const Archive& archive) {
  std::string structure;
  append_structure(structure, archive.graph);
  NamedTensors constants;
  for (const StoredWeight& weight : archive.weights) {
    append_sized(structure, weight.name);
    append_sized(structure, to_string(weight.tensor.shape));
    append(structure, weight.requires_grad);
    if (weight.role >= Role::non_persistent_buffer) {
      constants.emplace_back(weight.name, weight.tensor);
    }
  }
  return fingerprint(structure + fingerprint(constants));
}

}  // namespace

Archive read_archive(const std::string& file) {
  Archive archive{.file = file};
  naming(file, [&] {
    const SourcePtr source = open_file(file);
    const bool is_zip = source->size() >= 4 && peek(*source, 0, 4) == "PK\3\4";
    constexpr const char* kForeign =
        "not a program: write one with ckpt-export or torch.export.save";
    if (!is_zip) fail(Fault::usage, kForeign);
    zip::Reader zip(source, file);
    if (!zip.contains("archive_format") && !zip.contains("serialized_state_dict.pt")) {
      fail(Fault::usage, kForeign);
    }
    const SourcePtr model = zip.take_metadata("models/model.json");
    if (!model || !zip.contains(kWeightsConfig)) {
      fail(Fault::unsupported, "export it again, with torch.export.save of PyTorch 2.10 or later");
    }
    const std::map<std::string, Tensor> stored = stored_tensors(zip, file);
    with_json(model, "its graph", [&](const Json& json) {
      ArchiveReader(json, model->size(), stored, archive).read();
    });
    archive.digest = digest_of(archive);
  });
  return archive;
}

}  // namespace ckpt::train
