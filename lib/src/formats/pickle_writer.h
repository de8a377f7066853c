#pragma once

#include <map>
#include <memory_resource>
#include <string>
#include <unordered_map>

#include "ckpt/value.h"
#include "formats/pickle_opcodes.h"

namespace ckpt::pickle {

/// Writes protocol 2, and only opcodes that `weights_only=True` accepts unless the graph cannot be
/// spelled with them. Sharing and cycles are kept.
class Writer {
 public:
  virtual ~Writer() = default;

  /// Call it once.
  std::string dump(Value root);

 protected:
  /// Writes a function and then its arguments.
  virtual void write_tensor_call(const TensorNode& node) = 0;
  virtual void write_storage(const StoragePtr& storage) = 0;

  void write(Value value);
  void write_op(Op op) { out_ += static_cast<char>(op); }
  void write_integer(std::int64_t value);
  void write_string(std::string_view text);
  /// A string that will recur. It must outlive the writer, as must the names of a global.
  void write_common_string(std::string_view text);
  void write_global(std::string_view module, std::string_view name);

 private:
  void write_fresh(Value value);
  void write_sized(std::string_view bytes, Op short_form, Op long_form);
  void write_bytes(std::string_view bytes);
  void write_tuple(Value tuple);
  void write_object(Value value);
  void write_contents(const Object& object);
  void write_counted(std::uint32_t count, Op short_form, Op long_form);
  std::uint32_t remember();
  bool recall(Value value);
  bool finish_call(Value value, Op op);

  std::string out_;
  std::size_t depth_ = 0;
  std::uint32_t memo_size_ = 0;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const void*, std::uint32_t> memo_{&memory_};
  std::map<std::string_view, std::uint32_t> common_strings_;
  std::map<std::pair<std::string_view, std::string_view>, std::uint32_t> globals_;
};

}  // namespace ckpt::pickle
