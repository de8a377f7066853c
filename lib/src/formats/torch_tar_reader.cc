#include <charconv>
#include <map>

#include "core/fail.h"
#include "formats/graph_limits.h"
#include "formats/pickle_reader.h"
#include "formats/readers.h"
#include "formats/tensor_fields.h"

namespace ckpt {
namespace {

using namespace fields;

std::map<std::string, Range> tar_members(const Source& file) {
  constexpr std::uint64_t kBlock = 512;
  std::map<std::string, Range> members;
  for (std::uint64_t at = 0; at + kBlock <= file.size();) {
    const std::string header = peek(file, at, kBlock);
    if (header.front() == '\0') break;
    const std::string name = header.substr(0, std::min<std::size_t>(header.find('\0'), 100));
    std::uint64_t size = 0;
    if (std::from_chars(&header[124], &header[136], size, 8).ec != std::errc()) {
      fail(Fault::damaged, "the tar header at byte {} is damaged", at);
    }
    at += kBlock;
    if (size > file.size() - at) {
      fail(Fault::damaged, "cut short: the file has {} bytes, but its member {} ends at byte {}",
           file.size(), name, at + size);
    }
    if (header[156] == '0' || header[156] == '\0') members[name] = {at, at + size};
    at += (size + kBlock - 1) / kBlock * kBlock;
  }
  return members;
}

/// The format of PyTorch 0.1: tables of storages and tensors, and a pickle that refers to them.
class TarReader final : public pickle::Dialect {
 public:
  TarReader(SourcePtr file, Checkpoint& into)
      : file_(std::move(file)), into_(into), members_(tar_members(*file_)) {}

  void read() {
    read_storages(member("storages"));
    read_tensors(member("tensors"));
    ByteReader in = member("pickle");
    into_.root() = next_pickle(in);
    check_graph(into_.root(), members_["pickle"].size());
  }

  Value load_persistent(Value id) override {
    // A class comes with its source text.
    if (!id.tuple().empty()) return id.tuple().front();
    const auto found = objects_.find(key_of(id));
    if (found == objects_.end()) {
      fail(Fault::damaged, "the tensor or storage {} is missing from the tar", key_text(id));
    }
    return found->second;
  }

 private:
  ByteReader member(const char* name) {
    if (!members_.contains(name)) {
      fail(Fault::damaged,
           "not a checkpoint, or one that is cut short: a tar with no member {} (does it need "
           "unpacking?)",
           name);
    }
    return {*file_, members_[name], name};
  }

  std::string key_of(Value id) {
    std::string key = key_text(id);
    allowance.spend(key.size());
    return key;
  }

  Value next_pickle(ByteReader& in) {
    return pickle::read(in, into_.arena(), *this, into_.origin.globals);
  }

  const StoragePtr& storage_named(Value key) {
    const StoragePtr* storage = load_persistent(key).storage();
    if (storage == nullptr) malformed("no storage");
    return *storage;
  }

  void read_storages(ByteReader in) {
    for (std::int64_t left = count_in(next_pickle(in)); left > 0; --left) {
      const std::span<Value> row = next_pickle(in).tuple();
      const DType element = element_of(at(row, 2)).value_or(DType::uint8);
      const auto count = element_count({in.take<std::int64_t>()});
      if (!count) malformed("a storage of impossible size");
      const std::uint64_t begin = in.position();
      in.skip(*count * width(element));
      const Storage storage{slice_source(file_, {begin, in.position()}), element, key_text(row[1])};
      objects_[key_text(row[0])] = into_.arena().storage(std::make_shared<Storage>(storage));
    }
    for_each_child(next_pickle(in), [&](Value, const Value& view) {
      const std::span<Value> row = view.tuple();
      const StoragePtr whole = storage_named(at(row, 1));
      allowance.spend(whole->location.size());
      objects_[key_of(row[0])] = into_.arena().storage(window_on(whole, at(row, 2), at(row, 3)));
    });
  }

  void read_tensors(ByteReader in) {
    for (std::int64_t left = count_in(next_pickle(in)); left > 0; --left) {
      const std::span<Value> row = next_pickle(in).tuple();
      Tensor tensor = as_tensor(storage_named(at(row, 1)));
      // Only the low half of the field was ever meaningful.
      const auto dims = static_cast<std::uint32_t>(in.take<std::uint64_t>());
      in.require(2 * sizeof(std::int64_t) * dims);
      for (Shape* counts : {&tensor.shape, &tensor.strides}) {
        counts->resize(dims);
        in.take_into(std::as_writable_bytes(std::span(*counts)));
      }
      tensor.offset = in.take<std::int64_t>();
      // Before scalars existed, no dimensions meant no elements.
      if (dims == 0 && tensor.storage->bytes->size() == 0) tensor = as_tensor(tensor.storage);
      check_bounds(tensor);
      objects_[key_text(row[0])] = into_.arena().tensor(std::move(tensor));
    }
  }

  SourcePtr file_;
  Checkpoint& into_;
  std::map<std::string, Range> members_;
  std::map<std::string, Value> objects_;
};

}  // namespace

void read_torch_tar(const SourcePtr& file, Checkpoint& into) {
  TarReader(file, into).read();
  into.origin.format = Format::torch_tar;
  into.origin.content = {file};
}

}  // namespace ckpt
