#include "ckpt/limits.h"
#include "core/fail.h"
#include "formats/graph_limits.h"
#include "formats/readers.h"
#include "formats/torch_dialect.h"
#include "formats/writers.h"
#include "formats/zip_reader.h"
#include "io/pass.h"
#include "kernels/mapped_source.h"

namespace ckpt {
namespace {

class ZipDialect final : public TorchDialect {
 public:
  ZipDialect(Arena& arena, zip::Reader& zip, bool big_endian)
      : TorchDialect(arena), zip_(zip), big_endian_(big_endian) {}

 private:
  SourcePtr locate(std::string_view key, std::uint64_t size, DType element) override {
    const std::string name = std::string("data/").append(key);
    SourcePtr record = zip_.take(name);
    if (!record) fail(Fault::damaged, "the record {} of a storage is missing from the zip", name);
    if (record->size() != size) {
      fail(Fault::damaged, "the record {} has {} bytes, but its storage needs {}", name,
           record->size(), size);
    }
    return big_endian_ ? byte_swapped_source(std::move(record), width(component(element))) : record;
  }

  zip::Reader& zip_;
  bool big_endian_;
};

void name_records(const Source& source, std::string_view path) {
  if (const auto* record = dynamic_cast<const zip::Record*>(&source)) {
    // The record is still ours alone.
    return const_cast<zip::Record*>(record)->name_tensor(path);
  }
  for (const SourcePtr& input : source.inputs()) name_records(*input, path);
}

bool is_big_endian(zip::Reader& zip) {
  const SourcePtr record = zip.take("byteorder");
  if (!record) return false;
  constexpr std::size_t kLongest = 16;
  const std::string order = record->size() <= kLongest ? read_all(record) : "";
  if (order != "little" && order != "big")
    fail(Fault::damaged, "the byteorder record says neither little nor big");
  return order == "big";
}

}  // namespace

void read_torch_zip(const SourcePtr& file, Checkpoint& into) {
  zip::Reader zip(file, into.origin.file);
  if (zip.contains("constants.pkl"))
    fail(Fault::unsupported, "a TorchScript archive, which cannot be read yet");
  if (zip.contains("archive_format"))
    fail(Fault::unsupported, "a torch.export archive, which cannot be read yet");
  const SourcePtr pickle = zip.take("data.pkl");
  if (!pickle)
    fail(Fault::damaged,
         "not a checkpoint: a zip with no data.pkl in its top folder (does it need unpacking?)");
  if (pickle->size() > limits::kPickleBytes) {
    fail(Fault::unsupported, "data.pkl has {} bytes; the limit is {}", pickle->size(),
         limits::kPickleBytes);
  }
  // Checking first gives the real cause, and not whatever a flipped bit does to the parse.
  Pass({{pickle}}).run({.threads = 1}, Pass::drain);

  ZipDialect dialect(into.arena(), zip, is_big_endian(zip));
  ByteReader in(*pickle, {0, pickle->size()}, "data.pkl");
  into.root() = pickle::read(in, into.arena(), dialect, into.origin.globals);
  check_graph(into.root(), pickle->size(), [](const Entry& entry) {
    const std::string_view path = entry.path.empty() ? std::string_view(".") : entry.path;
    if (!entry.node()->special) return name_records(*entry.node()->tensor.storage->bytes, path);
    for (const Tensor& part : parts(*entry.node())) name_records(*part.storage->bytes, path);
  });

  Origin& origin = into.origin;
  origin.format = Format::torch_zip;
  origin.has_crc = zip.has_crc();
  origin.content = {pickle};
  origin.content.insert(origin.content.end(), dialect.storage_bytes().begin(),
                        dialect.storage_bytes().end());
  origin.recipe = zip.take(kRecipeRecord);
  origin.other_records = zip.take_rest();
}

}  // namespace ckpt
