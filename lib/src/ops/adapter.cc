#include "ops/adapter.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ckpt/weights.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "io/file.h"
#include "ops/adapter_config.h"
#include "ops/comparison.h"

namespace ckpt {
namespace {

using Kind = Adapter::Part::Kind;

void refuse_other_kinds(const std::string& file, const std::string& key) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kMarks{{
      {".lora_magnitude_vector", "DoRA"},
      {".dora_scale", "DoRA"},
      {".lora_E", "AdaLoRA"},
      {".hada_w", "LoHa"},
      {".lokr_", "LoKr"},
      {".lora_mid.", "LoCon with a Tucker decomposition"},
      {".oft_", "OFT"},
      {".boft_", "BOFT"},
      {".ia3_l", "IA3"},
      {".vera_", "VeRA"},
      {".trainable_tokens_", "trainable tokens"},
      {"prompt_embeddings", "prompt tuning"},
      {".diff_b", "a LyCORIS difference"},
  }};
  for (const auto& [mark, kind] : kMarks) {
    if (key.find(mark) == std::string::npos) continue;
    fail(Fault::refused, "{}: {} ({}) is not handled; only plain LoRA can be folded", file, kind,
         key);
  }
}

/// A key without what PEFT's wrappers add to it.
std::string unwrapped(std::string key) {
  static const RE2 kModel(R"(^(.*\.)?base_model\.model\.)");
  static const RE2 kLayer(R"((\.base_layer|\.modules_to_save(\.default)?)\.)");
  RE2::Replace(&key, kModel, "");
  RE2::GlobalReplace(&key, kLayer, ".");
  return normalized_key(key);
}

/// The tensors of one adapted module.
struct Module {
  std::string name;
  std::string own_key;
  Value up;
  Value down;
  Value bias;
  Value alpha;
  bool is_embedding = false;
  /// Kohya's names, whose alpha is the rank unless it is stated.
  bool is_kohya = false;
};

class Reader {
 public:
  Reader(const Checkpoint& checkpoint, bool has_scale)
      : file_(checkpoint.name()), has_scale_(has_scale) {}

  Adapter read(const Checkpoint& checkpoint, const RunOptions& run) && {
    const std::vector<Entry> tensors = one_weight_set(checkpoint, run).tensors;
    // A Kohya file in a folder of downloads has nothing to do with a configuration there.
    const bool is_kohya = std::ranges::any_of(
        tensors, [](const Entry& entry) { return entry.path.ends_with(".lora_down.weight"); });
    if (const auto path = adapter_config_of(checkpoint.origin); path && !is_kohya) {
      config_.emplace(open_file(*path), *path);
      adapter_.has_config = true;
      adapter_.fan_in_fan_out = config_->fan_in_fan_out;
      adapter_.ties_adapters = config_->ties_adapters;
    }
    if (const auto found = checkpoint.metadata.find("lora_adapter_metadata");
        found != checkpoint.metadata.end()) {
      embedded_ = memory_source(found->second);
    }
    for (const Entry& entry : tensors) refuse_other_kinds(file_, entry.path);
    for (const Entry& entry : tensors) sort(entry);
    if (modules_.empty()) {
      fail(Fault::refused, "{}: not a LoRA adapter: it has no lora_A or lora_down tensors", file_);
    }
    for (const Module& module : modules_) add_parts(module);
    adapter_.has_underscores = is_kohya && std::ranges::all_of(modules_, [](const Module& module) {
                                 return module.name.find('.') == std::string::npos;
                               });
    return std::move(adapter_);
  }

 private:
  void sort(const Entry& entry) {
    // A state dict that PEFT did not save itself has the adapter's name after the factor's.
    static const RE2 kFactor(
        R"((.*)\.(?:(lora_[AB]|lora[_.](?:down|up))(?:\.[^.]+)?\.(weight|bias)|(lora_embedding_[AB])(?:\.[^.]+)?))");
    const std::string key = unwrapped(entry.path);
    if (entry.node()->special) {
      fail(Fault::refused, "{}: {} is a {} tensor", file_, entry.path,
           name(entry.node()->special->layout));
    }
    std::string name;
    std::string factor;
    std::string parameter;
    std::string embedding;
    if (key.ends_with(".alpha") && !config_) {
      set(module_named(key.substr(0, key.rfind('.')), entry).alpha, entry);
    } else if (RE2::FullMatch(key, kFactor, &name, &factor, &parameter, &embedding)) {
      Module& module = module_named(name, entry);
      module.is_embedding = !embedding.empty();
      module.is_kohya = factor == "lora_down" || factor == "lora_up";
      const bool is_up = (factor + embedding).ends_with('B') || factor.ends_with("up");
      if (parameter == "bias" && !is_up) fail(Fault::refused, "{}: {} is not LoRA's", file_, key);
      set(parameter == "bias" ? module.bias : is_up ? module.up : module.down, entry);
    } else if (entry.path.find(".original_module.") == std::string::npos) {
      adapter_.parts.push_back({.kind = Kind::whole,
                                .own_key = entry.path,
                                .key = key,
                                .up = *entry.slot,
                                .is_saved_module = config_ && config_->saves_whole(key)});
    }
  }

  Module& module_named(const std::string& name, const Entry& entry) {
    const auto [found, is_new] = numbers_.try_emplace(name, modules_.size());
    if (is_new) modules_.push_back({name, entry.path});
    Module& module = modules_[found->second];
    if (module.own_key.ends_with(".alpha")) module.own_key = entry.path;
    return module;
  }

  void set(Value& place, const Entry& entry) const {
    if (place.tensor() != nullptr) {
      fail(Fault::refused, "{}: it holds several adapters ({}); save one of them", file_,
           entry.path);
    }
    place = *entry.slot;
  }

  const AdapterConfig* config_for(const Module& module) {
    if (config_) return &*config_;
    if (!embedded_) return nullptr;
    const std::string part = module.name.substr(0, module.name.find('.') + 1);
    return &of_part_.try_emplace(part, embedded_, file_ + ": lora_adapter_metadata", part)
                .first->second;
  }

  double scale_of(const Module& module, double rank) {
    if (const AdapterConfig* config = config_for(module)) {
      if (config->rank_of(module.name) != rank) {
        fail(Fault::refused, "{}: {} has rank {}, but its configuration says {}", file_,
             module.own_key, rank, config->rank_of(module.name));
      }
      return config->scale_of(module.name);
    }
    if (const TensorNode* node = module.alpha.tensor()) {
      const auto alpha =
          node->tensor.numel() == 1
              ? load<double>(
                    read_all(values(cast(node->tensor, DType::float64, file_)), {1}).data())
              : NAN;
      if (!std::isfinite(alpha)) {
        fail(Fault::refused, "{}: {}.alpha is not one finite number", file_, module.name);
      }
      return alpha == 0 ? 1 : alpha / rank;
    }
    if (!module.is_kohya && !has_scale_) {
      fail(Fault::refused,
           "{}: its alpha is unknown, since no adapter_config.json is beside it; --scale gives "
           "alpha / rank",
           file_);
    }
    return 1;
  }

  void add_parts(const Module& module) {
    if (module.up.tensor() == nullptr || module.down.tensor() == nullptr) {
      fail(Fault::refused, "{}: {} lacks its other factor", file_, module.own_key);
    }
    const Tensor& up = module.up.tensor()->tensor;
    const Tensor& down = module.down.tensor()->tensor;
    if (!is_floating(up.dtype) || !is_floating(down.dtype) || up.shape.size() < 2 ||
        down.shape.size() < 2 || up.numel() == 0 || down.numel() == 0 ||
        std::cmp_not_equal(up.numel(), up.shape[0] * up.shape[1]) || up.shape[1] != down.shape[0]) {
      fail(Fault::refused,
           "{}: the factors of {} are {} and {}, which have no plain product; a grouped "
           "convolution is not handled",
           file_, module.name, describe(module.up), describe(module.down));
    }
    const double scale = scale_of(module, static_cast<double>(down.shape[0]));
    adapter_.parts.push_back({module.is_embedding ? Kind::embedding : Kind::layer, module.own_key,
                              module.name + ".weight", module.up, module.down, scale});
    if (module.bias.tensor() == nullptr) return;
    adapter_.parts.push_back(
        {Kind::bias, module.own_key, module.name + ".bias", module.bias, {}, scale});
  }

  std::string file_;
  bool has_scale_;
  std::optional<AdapterConfig> config_;
  /// What diffusers keeps in the file itself.
  SourcePtr embedded_;
  std::map<std::string, AdapterConfig> of_part_;
  std::vector<Module> modules_;
  std::map<std::string, std::size_t> numbers_;
  Adapter adapter_;
};

}  // namespace

Adapter read_adapter(const Checkpoint& checkpoint, bool has_scale, const RunOptions& run) {
  return Reader(checkpoint, has_scale).read(checkpoint, run);
}

}  // namespace ckpt
