#include "ckpt/convert.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "ckpt/text.h"
#include "ckpt/weights.h"
#include "core/fail.h"
#include "formats/hub_folder.h"
#include "io/output_file.h"
#include "ops/storages.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

std::string layer_of(const std::string& key) {
  return key.substr(0, std::min(key.find("_packed_params"), key.rfind('.') + 1));
}

/// Their kernels take the scale and the bias only as float32.
std::set<std::string> quantized_layers(const WeightSet& set) {
  std::set<std::string> layers;
  for (const Entry& entry : set.tensors) {
    const Special* special = entry.node()->special.get();
    if (special != nullptr && special->layout == Special::Layout::quantized) {
      layers.insert(layer_of(entry.path));
    }
  }
  return layers;
}

void write_directory(const Checkpoint& checkpoint, const std::filesystem::path& output,
                     const ConvertOptions& options, std::vector<Remark>& remarks) {
  std::map<std::string, SourcePtr> companions = hub::companions_of(checkpoint.origin);
  if (const SourcePtr config = hub::updated_config(checkpoint, companions)) {
    companions["config.json"] = config;
  }
  save_shards(checkpoint, output, *options.shard_bytes, companions,
              {.replace = options.replace, .run = options.run});
  for (const auto& [name, bytes] : companions) {
    remarks.push_back({"copied", name, "from beside the weights"});
  }
}

}  // namespace

DType floating_dtype(const std::string& name) {
  static const std::map<std::string, std::string> kShortNames{
      {"bf16", "bfloat16"}, {"fp16", "float16"},  {"f16", "float16"},   {"half", "float16"},
      {"fp32", "float32"},  {"f32", "float32"},   {"float", "float32"}, {"fp64", "float64"},
      {"f64", "float64"},   {"double", "float64"}};
  std::string full = lower_case(name).substr(name.starts_with("torch.") ? 6 : 0);
  if (kShortNames.contains(full)) full = kShortNames.at(full);
  const std::optional<DType> dtype = dtype_named(full);
  if (!dtype || !is_floating(*dtype)) {
    fail(Fault::usage,
         "{} is not a floating dtype, which are float64, float32, float16, bfloat16, "
         "float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz and float8_e8m0fnu",
         name);
  }
  return *dtype;
}

std::uint64_t parse_size(const std::string& text) {
  static const std::map<std::string, double> kUnits{
      {"", 1},         {"b", 1},        {"k", 1e3},      {"m", 1e6},     {"g", 1e9},
      {"t", 1e12},     {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},    {"tb", 1e12},
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double number = 0;
  std::string unit =
      lower_case(std::from_chars(text.data(), text.data() + text.size(), number).ptr);
  std::erase(unit, ' ');
  const double bytes = kUnits.contains(unit) ? number * kUnits.at(unit) : 0;
  if (!(bytes >= 1 && bytes < 0x1p63)) {
    fail(Fault::usage, "{} is not a size such as 5GB or 500MiB", text);
  }
  return static_cast<std::uint64_t>(bytes);
}

std::size_t cast_weights(Checkpoint& checkpoint, DType dtype, std::vector<Remark>& remarks) {
  std::size_t floating = 0;
  std::vector<Entry> chosen;
  for (WeightSet& set : find_weight_sets(checkpoint.root())) {
    const std::set<std::string> quantized = quantized_layers(set);
    for (Entry& entry : set.tensors) {
      const TensorNode& node = *entry.node();
      const bool is_quantized = !quantized.empty() && quantized.contains(layer_of(entry.path));
      if (!is_floating(node.tensor.dtype)) continue;
      ++floating;
      entry.path = join_path(set.path, entry.path);
      if (node.tensor.dtype == dtype) continue;
      if (node.special) {
        remarks.push_back(
            {"not-cast", entry.path, fmt::format("a {} tensor", name(node.special->layout))});
      }
      if (!node.special && is_quantized) {
        remarks.push_back({"not-cast", entry.path, "part of a quantized layer"});
      }
      if (!node.special && !is_quantized) chosen.push_back(std::move(entry));
    }
  }
  replace_tensors(checkpoint, chosen, [&](const Entry& entry) {
    return cast(entry.node()->tensor, dtype, checkpoint.origin.file + ": " + entry.path);
  });
  return floating;
}

std::vector<std::string> fit_format(Checkpoint& checkpoint, Format format, const RunOptions& run) {
  if (format == Format::safetensors) return keep_one_weight_set(checkpoint, run);
  std::vector<std::string> left_out;
  for (const auto& [key, text] : checkpoint.metadata) {
    if (key != "format") left_out.push_back("__metadata__." + key);
  }
  return left_out;
}

std::vector<Remark> convert(Checkpoint& checkpoint, const std::filesystem::path& output,
                            const ConvertOptions& options) {
  check_keeps_rest(checkpoint, output);
  if (options.shard_bytes && format_for(output) == Format::safetensors) {
    fail(Fault::usage,
         "{}: sharded output is a directory, so its name should not end in .safetensors",
         output.string());
  }
  if (!options.shard_bytes) check_writable(output, options.replace);
  const Format format = options.shard_bytes ? Format::safetensors : format_for(output);
  std::vector<Remark> remarks;
  for (std::string& path : fit_format(checkpoint, format, options.run)) {
    remarks.push_back({"left-out", std::move(path),
                       format == Format::safetensors ? "safetensors holds one set of weights"
                                                     : "PyTorch's format has no place for it"});
  }
  if (options.cast || options.weights_only) {
    const StorageUse use(checkpoint.root());
    if (options.cast) cast_weights(checkpoint, *options.cast, remarks);
    if (options.weights_only && format != Format::safetensors) {
      naming(checkpoint.name(), [&] { make_weights_only(checkpoint, remarks); });
    }
    use.trim_vacated(checkpoint.root());
  }
  if (options.shard_bytes) {
    write_directory(checkpoint, output, options, remarks);
  } else {
    save(checkpoint, output, {.replace = options.replace, .run = options.run});
  }
  return remarks;
}

}  // namespace ckpt
