#include "core/fail.h"
#include "formats/graph_limits.h"
#include "formats/readers.h"
#include "formats/torch_dialect.h"

namespace ckpt {
namespace {

/// A range of the file whose place is only learned after the pickle that uses it.
class LateRange final : public Source {
 public:
  LateRange(SourcePtr file, std::uint64_t size, std::size_t element_width)
      : Source(size), element_width(element_width), file_(std::move(file)) {}

  void read(std::uint64_t offset, Buffer out) const override {
    if (!start) fail(Fault::damaged, "a storage is used before the file has said where it is");
    file_->read(*start + offset, out);
  }
  std::span<const SourcePtr> inputs() const override { return {&file_, 1}; }

  std::size_t element_width;
  std::optional<std::uint64_t> start;

 private:
  SourcePtr file_;
};

class LegacyDialect final : public TorchDialect {
 public:
  LegacyDialect(Arena& arena, SourcePtr file) : TorchDialect(arena), file_(std::move(file)) {}

  /// Follows the storages that begin at `offset`, in the order of `keys`.
  void place_storages(const std::vector<Value>& keys, std::uint64_t offset) {
    for (const Value& key_value : keys) {
      const std::string key = key_text(key_value);
      const auto found = unplaced_.find(key);
      if (found == unplaced_.end()) {
        fail(Fault::damaged, "the storage {} is listed, but nothing uses it", key);
      }
      LateRange& range = *found->second;
      const std::uint64_t start = offset + sizeof(std::uint64_t);
      if (start + range.size() > file_->size()) {
        fail(Fault::damaged, "cut short: the file has {} bytes, but the storage {} ends at byte {}",
             file_->size(), key, start + range.size());
      }
      const auto count = load<std::uint64_t>(peek(*file_, offset, sizeof(std::uint64_t)).data());
      if (count != range.size() / range.element_width) {
        fail(Fault::damaged, "the storage {} has {} elements, but should have {}", key, count,
             range.size() / range.element_width);
      }
      range.start = start;
      offset = start + range.size();
      unplaced_.erase(found);
    }
    if (!unplaced_.empty()) {
      fail(Fault::damaged, "the storage {} has no data in the file", unplaced_.begin()->first);
    }
  }

 private:
  SourcePtr locate(std::string_view key, std::uint64_t size, DType element) override {
    return unplaced_[key] = std::make_shared<LateRange>(file_, size, width(element));
  }

  SourcePtr file_;
  std::unordered_map<std::string_view, std::shared_ptr<LateRange>> unplaced_;
};

}  // namespace

bool is_torch_legacy(std::string_view head) {
  // The number stands after at most a protocol and a frame, in binary or, in protocol 1, as text.
  const std::string_view start = head.substr(0, 32);
  return start.find("\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") != std::string_view::npos ||
         start.starts_with("L119547037146038801333356");
}

void read_torch_legacy(const SourcePtr& file, Checkpoint& into) {
  Origin& origin = into.origin;
  ByteReader in(*file, {0, file->size()}, "the file");
  pickle::Dialect plain;
  const auto read_plain = [&] { return pickle::read(in, into.arena(), plain, origin.globals); };
  read_plain();
  const Value version = read_plain();
  if (!version.is(Value::Kind::integer) || version.integer() != 1001) {
    fail(Fault::unsupported, "version {} of the legacy format is unknown", repr(version));
  }
  read_plain();  // The writer's platform. Storages are little-endian whatever it was.

  LegacyDialect dialect(into.arena(), file);
  into.root() = pickle::read(in, into.arena(), dialect, origin.globals);
  const Object* keys = read_plain().object();
  if (keys == nullptr) fail(Fault::damaged, "the list of storages is missing");
  dialect.place_storages(keys->items, in.position());
  check_graph(into.root(), in.position());

  origin.format = Format::torch_legacy;
  origin.content = {slice_source(file, {0, in.position()})};
  origin.content.insert(origin.content.end(), dialect.storage_bytes().begin(),
                        dialect.storage_bytes().end());
}

}  // namespace ckpt
