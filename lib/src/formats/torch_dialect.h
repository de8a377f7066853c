#pragma once

#include <unordered_map>

#include "formats/pickle_reader.h"

namespace ckpt {

/// Turns the persistent ids and `_rebuild_*` calls of a `torch.save` pickle into storages and
/// tensors, checking every size, stride and offset against its storage.
class TorchDialect : public pickle::Dialect {
 public:
  explicit TorchDialect(Arena& arena) : arena_(arena) {}

  Value load_persistent(Value id) override;
  std::optional<Value> interpret(const Global& function, Value arguments) override;

  /// The bytes of each storage, in order of first use.
  const std::vector<SourcePtr>& storage_bytes() const { return storage_bytes_; }

 protected:
  /// The `size` bytes that the container holds under `key`, little-endian. Called once a key.
  virtual SourcePtr locate(std::string_view key, std::uint64_t size, DType element) = 0;

 private:
  /// A legacy storage that is a part of another.
  struct Window {
    StoragePtr whole;
    std::int64_t offset;
  };

  Value window_on(const StoragePtr& whole, std::span<const Value> view);
  Tensor view(std::span<const Value> args, std::optional<DType> dtype) const;
  Value dense(std::span<const Value> args, bool names_dtype);
  Value special(const Global& function, Value arguments, Special::Layout layout);
  Value from_numpy(std::span<const Value> args);
  Value wrap(Value inner, const Global& function, Value arguments,
             std::initializer_list<std::size_t> blanks);
  std::optional<Value> subclass(const Global& function, Value arguments);

  Arena& arena_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string_view, Value> storages_{&memory_};
  std::unordered_map<const Storage*, Window> windows_;
  std::vector<SourcePtr> storage_bytes_;
};

/// Whether `function` takes the call that makes a tensor, and not the tensor itself.
bool is_subclass_rebuilder(const Global& function);

}  // namespace ckpt
