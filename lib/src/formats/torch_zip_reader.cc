#include "formats/torch_zip_reader.h"

#include <algorithm>
#include <unordered_set>

#include "ckpt/limits.h"
#include "core/fail.h"
#include "formats/graph_limits.h"
#include "formats/readers.h"
#include "formats/torch_dialect.h"
#include "formats/writers.h"
#include "io/pass.h"
#include "kernels/mapped_source.h"

namespace ckpt {
namespace {

class ZipDialect final : public TorchDialect {
 public:
  ZipDialect(Arena& arena, zip::Reader& zip, const StandIn& stand_in)
      : TorchDialect(arena), zip_(zip), stand_in_(stand_in), big_endian_(is_big_endian(zip)) {}

 private:
  SourcePtr locate(std::string_view key, std::uint64_t size, DType element) override {
    const std::string name = std::string("data/").append(key);
    SourcePtr record = zip_.take(name);
    if (!record && stand_in_) return stand_in_(name, size);
    // An exception in `torch.save`, such as Ctrl-C, leaves a sound zip of what it had written.
    if (!record) {
      zip::fail_salvageable(
          fmt::format("the record {} of a storage is missing from the zip", name));
    }
    if (record->size() != size) {
      fail(Fault::damaged, "the record {} has {} bytes, but its storage needs {}", name,
           record->size(), size);
    }
    return in_host_order(std::move(record), element, big_endian_);
  }

  zip::Reader& zip_;
  const StandIn& stand_in_;
  bool big_endian_;
};

/// Without them, a class of TorchScript's is an object like any other.
bool has_script_records(const zip::Reader& zip) {
  return zip.contains("constants.pkl") ||
         std::ranges::any_of(zip.names(),
                             [](std::string_view name) { return name.starts_with("code/"); });
}

}  // namespace

SourcePtr in_host_order(SourcePtr record, DType element, bool big_endian) {
  return big_endian ? byte_swapped_source(std::move(record), width(component(element))) : record;
}

bool is_big_endian(zip::Reader& zip) {
  const SourcePtr record = zip.take("byteorder");
  if (!record) return false;
  constexpr std::size_t kLongest = 16;
  const std::string order = record->size() <= kLongest ? read_all(record) : "";
  if (order != "little" && order != "big") {
    fail(Fault::damaged, "the byteorder record says neither little nor big");
  }
  return order == "big";
}

void name_records(const Source& source, std::string_view path) {
  if (const auto* record = dynamic_cast<const zip::Record*>(&source)) {
    // The record is still the reader's alone.
    return const_cast<zip::Record*>(record)->name_tensor(path);
  }
  for (const SourcePtr& input : source.inputs()) name_records(*input, path);
}

void name_records(Value& root) {
  std::unordered_set<const void*> entered;
  walk(root, [&](const Entry& entry) {
    const TensorNode* node = entry.node();
    if (node == nullptr) {
      const bool is_new =
          entry.slot->is_compound() && entered.insert(entry.slot->identity()).second;
      return is_new ? Walk::enter : Walk::skip;
    }
    const std::string_view path = entry.path.empty() ? std::string_view(".") : entry.path;
    if (node->special) {
      for (const Tensor& part : parts(*node)) name_records(*part.storage->bytes, path);
    } else {
      name_records(*node->tensor.storage->bytes, path);
    }
    return Walk::skip;
  });
}

void read_torch_zip(const SourcePtr& file, Checkpoint& into) {
  zip::Reader zip(file, into.origin.file);
  into.origin.has_crc = zip.has_crc();
  if (zip.contains("archive_format") || zip.contains("serialized_state_dict.pt")) {
    read_torch_export(zip, into);
  } else {
    read_data_pickle(zip, into);
  }
  into.origin.recipe = zip.take(kRecipeRecord);
  for (SourcePtr& record : zip.take_rest()) into.origin.other_records.push_back(std::move(record));
}

void read_saved_file(const SourcePtr& file, Checkpoint& into) {
  zip::Reader zip(file, into.origin.file);
  into.origin.has_crc = zip.has_crc();
  read_data_pickle(zip, into);
}

void read_pickle_record(zip::Reader& zip, Checkpoint& into, const StandIn& stand_in) {
  const SourcePtr pickle = zip.take_metadata("data.pkl");
  if (!pickle) {
    fail(Fault::damaged,
         "not a checkpoint: a zip with no data.pkl in its top folder (does it need unpacking?)");
  }
  if (pickle->size() > limits::kPickleBytes) {
    fail(Fault::unsupported, "data.pkl has {} bytes; the limit is {}", pickle->size(),
         limits::kPickleBytes);
  }
  // Checking first gives the real cause, and not whatever a flipped bit does to the parse.
  Pass({{pickle}}).run({.threads = 1}, Pass::drain);

  ZipDialect dialect(into.arena(), zip, stand_in);
  ByteReader in(*pickle, {0, pickle->size()}, "data.pkl");
  into.root() = pickle::read(in, into.arena(), dialect, into.origin.globals);
  Origin& origin = into.origin;
  origin.content = {pickle};
  origin.content.insert(origin.content.end(), dialect.storage_bytes().begin(),
                        dialect.storage_bytes().end());
}

void read_data_pickle(zip::Reader& zip, Checkpoint& into, const StandIn& stand_in) {
  read_pickle_record(zip, into, stand_in);
  const std::uint64_t pickle_bytes = into.origin.content.front()->size();
  check_graph(into.root(), pickle_bytes);
  const Object* top = into.root().object();
  if (top != nullptr && top->class_name().starts_with("__torch__.") &&
      (stand_in || has_script_records(zip))) {
    reduce_script_to_state_dict(zip, into);
    check_graph(into.root(), pickle_bytes);
  }
  name_records(into.root());
}

}  // namespace ckpt
