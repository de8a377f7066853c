#include <algorithm>
#include <map>

#include "ckpt/limits.h"
#include "core/fail.h"
#include "formats/allowance.h"
#include "formats/torch_zip_reader.h"

namespace ckpt {
namespace {

/// The quoted names in the line of `body` that assigns to `variable`.
std::vector<std::string> names_in(std::string_view body, std::string_view variable) {
  const std::size_t start = body.find(fmt::format("\n  {} = [", variable));
  if (start == std::string_view::npos) return {};
  std::vector<std::string> names;
  bool is_quoted = false;
  for (const char c : body.substr(start, body.find('\n', start + 1) - start)) {
    if (c == '"' && (is_quoted = !is_quoted)) names.emplace_back();
    if (c != '"' && is_quoted) names.back() += c;
  }
  return names;
}

/// Only the archive's source text says which attributes are parameters and buffers. It is read as
/// text, for those two lists.
class StateCollector {
 public:
  StateCollector(zip::Reader& zip, Arena& arena, std::uint64_t pickle_bytes)
      : zip_(zip), arena_(arena), state_(arena.ordered_dict()) {
    // A module may well be shared by every layer.
    allowance_.earn(pickle_bytes + limits::kCopiedBytes * 2);
  }

  Value state() const { return state_; }

  void collect(const Object& module, const std::string& path, std::size_t depth) {
    allowance_.spend(path.size() + module.steps.size());
    const Global* type = module.callable.global();
    const std::vector<std::string>* saved = type != nullptr ? saved_attributes(*type) : nullptr;
    Object* attributes = module.state().object();
    // A quantized layer packs its weights into a state of its own making. They have no names, but
    // leaving them out would make different models look the same.
    const bool is_packed = type != nullptr && type->module.starts_with("__torch__") &&
                           module.state().is(Value::Kind::tuple);
    if (is_packed && depth > 0) return add_packed(module.state(), path);
    if (saved == nullptr) return;
    if (depth > limits::kNesting) {
      fail(Fault::unsupported, "its modules are nested more than {} deep", limits::kNesting);
    }
    if (attributes == nullptr && !saved->empty()) {
      fail(Fault::unsupported, "the module {} restores its weights by running its own code",
           type->qualified());
    }
    if (attributes == nullptr) return;
    std::map<std::string_view, Value> tensors;
    for (const Object::Entry& entry : attributes->entries) {
      allowance_.spend(sizeof entry + key_text(entry.key).size());
      if (entry.key.is_string() && entry.value.tensor() != nullptr) {
        tensors[entry.key.text()] = entry.value;
      }
    }
    for (const std::string& name : *saved) {
      allowance_.spend(sizeof(Value) + path.size() + name.size());
      if (const auto found = tensors.find(name); found != tensors.end()) {
        state_.object()->add(arena_, join_path(path, name), found->second);
      }
    }
    for (const Object::Entry& entry : attributes->entries) {
      if (entry.value.object() != nullptr) {
        collect(*entry.value.object(), join_path(path, key_text(entry.key)), depth + 1);
      }
    }
  }

 private:
  void add_packed(Value state, const std::string& path) {
    std::size_t count = 0;
    for_each_slot(state, [&](const Value& slot) {
      allowance_.spend(sizeof slot + path.size());
      if (slot.tensor() == nullptr && slot.storage() == nullptr) return;
      state_.object()->add(arena_, join_path(path, std::to_string(count++)), slot);
    });
  }

  /// Null unless the class is a module.
  const std::vector<std::string>* saved_attributes(const Global& type) {
    // Classes that are bound from C++ have no code here.
    if (!type.module.starts_with("__torch__") ||
        type.module.starts_with("__torch__.torch.classes")) {
      return nullptr;
    }
    const auto [file, is_new] = files_.try_emplace(type.module);
    if (is_new) read_classes(type.module, file->second);
    const auto found = file->second.find(std::string(type.name));
    return found == file->second.end() ? nullptr : &found->second;
  }

  using Classes = std::map<std::string, std::vector<std::string>>;

  void read_classes(std::string_view module, Classes& classes) {
    std::string name(module);
    std::ranges::replace(name, '.', '/');
    const SourcePtr record = zip_.take_metadata("code/" + name + ".py");
    if (!record) fail(Fault::damaged, "the record code/{}.py is missing from the archive", name);
    if (record->size() > limits::kJsonBytes) {
      fail(Fault::unsupported, "the code of {} is past the size limit", module);
    }
    const std::string text = "\n" + read_all(record);
    constexpr std::string_view kClass = "\nclass ";
    for (std::size_t at = text.find(kClass); at != std::string::npos;) {
      const std::size_t begin = at + kClass.size();
      at = text.find(kClass, begin);
      const std::string_view body = std::string_view(text).substr(begin, at - begin);
      const std::string_view title = body.substr(0, body.find('\n'));
      if (!title.ends_with("(Module):")) continue;
      std::vector<std::string>& saved = classes[std::string(title.substr(0, title.find('(')))] =
          names_in(body, "__parameters__");
      for (std::string& buffer : names_in(body, "__buffers__")) saved.push_back(std::move(buffer));
    }
  }

  zip::Reader& zip_;
  Arena& arena_;
  Value state_;
  std::map<std::string_view, Classes> files_;
  Allowance allowance_;
};

}  // namespace

void reduce_script_to_state_dict(zip::Reader& zip, Checkpoint& into) {
  StateCollector collector(zip, into.arena(), into.origin.content.front()->size());
  if (const Object* module = into.root().object()) collector.collect(*module, "", 0);
  into.root() = collector.state();
  if (into.root().object()->entries.empty() && zip.contains("constants/0")) {
    fail(Fault::unsupported,
         "a frozen TorchScript module: its weights are nameless constants in its code");
  }
  into.origin.format = Format::torchscript;
  // Its classes are not imported, but they are code that loading it may run.
  std::erase_if(into.origin.globals, [](const std::string& name) {
    return name.starts_with("__torch__") || name.starts_with("torch.jit._pickle.");
  });
  into.origin.globals.insert("__torch__");
}

}  // namespace ckpt
