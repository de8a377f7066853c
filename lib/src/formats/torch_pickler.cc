#include "formats/torch_pickler.h"

#include "core/dtype_table.h"
#include "formats/pickle_writer.h"
#include "formats/torch_dialect.h"

namespace ckpt {
namespace {

using pickle::Op;

/// Empty if only `UntypedStorage` can hold it.
std::string_view class_of(const Storage& storage) {
  return storage.element ? row_of(*storage.element).storage_class : "";
}

bool needs_dtype(const Tensor& tensor) {
  return class_of(*tensor.storage).empty() || tensor.storage->element != tensor.dtype;
}

class TorchPickler final : public pickle::Writer {
 public:
  std::vector<SourcePtr> take_storages() { return std::move(storages_); }

 private:
  void write_tensor_call(const TensorNode& node) override {
    write_function(node, node.wrappers.size());
    write_arguments(node, node.wrappers.size());
  }

  void write_storage(const StoragePtr& storage) override {
    const auto [key, is_new] = keys_.try_emplace(storage.get(), storages_.size());
    if (is_new) storages_.push_back(storage->bytes);
    const std::string_view storage_class = class_of(*storage);
    const std::size_t unit = storage_class.empty() ? 1 : width(*storage->element);
    write_op(Op::mark);
    write_common_string("storage");
    write_global(storage_class.empty() ? "torch.storage" : "torch",
                 storage_class.empty() ? "UntypedStorage" : storage_class);
    write_string(std::to_string(key->second));
    write_common_string(storage->location);
    write_integer(static_cast<std::int64_t>(storage->bytes->size() / unit));
    write_op(Op::tuple);
    write_op(Op::binpersid);
  }

  /// `level` counts the wrappers around the tensor that is meant.
  void write_function(const TensorNode& node, std::size_t level) {
    if (level > 0) return write(node.wrappers[level - 1].function);
    if (node.special) return write(node.special->rebuild.function);
    write_global("torch._utils",
                 needs_dtype(node.tensor) ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2");
  }

  void write_arguments(const TensorNode& node, std::size_t level) {
    if (level == 0) {
      return node.special ? write(node.special->rebuild.arguments) : write_dense_arguments(node);
    }
    const Call& wrapper = node.wrappers[level - 1];
    std::span<const Value> rest = wrapper.arguments.tuple();
    write_op(Op::mark);
    write_function(node, level - 1);
    if (is_subclass_rebuilder(*wrapper.function.global())) {
      write(rest[1]);
      write_arguments(node, level - 1);
      rest = rest.subspan(3);
    } else {
      write_arguments(node, level - 1);
      write_op(Op::reduce);
      rest = rest.subspan(1);
    }
    for (const Value& argument : rest) write(argument);
    write_op(Op::tuple);
  }

  void write_dense_arguments(const TensorNode& node) {
    const Tensor& tensor = node.tensor;
    write_op(Op::mark);
    write_storage(tensor.storage);
    write_integer(tensor.offset);
    for (const Shape* counts : {&tensor.shape, &tensor.strides}) {
      write_op(Op::mark);
      for (const std::int64_t count : *counts) write_integer(count);
      write_op(Op::tuple);
    }
    write(Value(node.requires_grad));
    write_global("collections", "OrderedDict");
    write_op(Op::empty_tuple);
    write_op(Op::reduce);
    if (needs_dtype(tensor)) write_global("torch", name(tensor.dtype));
    if (tensor.conj || tensor.neg) write_op(Op::empty_dict);
    if (tensor.conj) write_set_bit("conj");
    if (tensor.neg) write_set_bit("neg");
    write_op(Op::tuple);
  }

  void write_set_bit(std::string_view bit) {
    write_common_string(bit);
    write(Value(true));
    write_op(Op::setitem);
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Storage*, std::size_t> keys_{&memory_};
  std::vector<SourcePtr> storages_;
};

}  // namespace

TorchPickle pickle_for_torch(Value root) {
  TorchPickler pickler;
  std::string bytes = pickler.dump(root);
  return {std::move(bytes), pickler.take_storages()};
}

}  // namespace ckpt
