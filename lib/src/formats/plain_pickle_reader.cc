#include <unordered_map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "core/numpy.h"
#include "formats/graph_limits.h"
#include "formats/latin1_source.h"
#include "formats/readers.h"
#include "formats/torch_dialect.h"

namespace ckpt {
namespace {

using Kind = Value::Kind;

/// A plain pickle holds its data inline. Long strings stay in the file, as storages, until it is
/// known whether they are the data of an array.
class PlainDialect final : public TorchDialect {
 public:
  PlainDialect(SourcePtr file, Checkpoint& into)
      : TorchDialect(into.arena()), file_(std::move(file)), into_(into) {}

  std::optional<Value> defer(Range bytes, Kind kind) override {
    deferred_bytes_ += bytes.size();
    return stand_in(slice_source(file_, bytes), kind);
  }

  std::optional<Value> interpret(const Global& function, Value arguments) override {
    const std::span<Value> args = arguments.tuple();
    const StoragePtr* deferred = args.empty() ? nullptr : args[0].storage();
    const std::string name = function.qualified();
    const auto kind = deferred != nullptr ? kinds_.find(deferred->get()) : kinds_.end();
    if (name == "_codecs.encode" && kind != kinds_.end() && kind->second != Kind::bytes &&
        args.size() == 2 && args[1].equals("latin1")) {
      allowance.spend((*deferred)->bytes->size());
      return stand_in(latin1_source((*deferred)->bytes), Kind::bytes);
    }
    // Outside `torch.save`, a storage pickles itself as a whole file in the legacy format.
    if (name == "torch.storage._load_from_bytes" &&
        (deferred != nullptr || (!args.empty() && args[0].is(Kind::bytes)))) {
      const SourcePtr bytes =
          deferred != nullptr ? (*deferred)->bytes : memory_source(std::string(args[0].text()));
      allowance.spend(bytes->size());
      const Checkpoint member = read_member(read_torch_legacy, bytes, into_.origin.file, into_);
      if (member.root().storage() == nullptr) {
        fail(Fault::damaged, "a pickled storage holds something else");
      }
      return into_.arena().storage(*member.root().storage());
    }
    return TorchDialect::interpret(function, arguments);
  }

  /// Turns numeric arrays into tensors, and reads the strings that were not theirs.
  void settle(Value& root) {
    std::unordered_map<const void*, Value> settled;
    for_each_slot(root, [&](Value& slot) {
      if (slot.is(Kind::py2_string) || slot.is_compound()) {
        const auto known = settled.find(slot.identity());
        const std::optional<Value> meaning =
            known != settled.end() ? known->second : meaning_of(slot);
        if (meaning) slot = settled[slot.identity()] = *meaning;
      }
    });
  }

  std::uint64_t deferred_bytes() const { return deferred_bytes_; }

 private:
  SourcePtr locate(std::string_view /*key*/, std::uint64_t /*size*/, DType /*element*/) override {
    fail(Fault::unsupported,
         "a pickle whose storages are elsewhere, such as the data.pkl of an unpacked checkpoint");
  }

  Value stand_in(SourcePtr bytes, Kind kind) {
    const Value storage =
        into_.arena().storage(std::make_shared<Storage>(Storage{std::move(bytes)}));
    kinds_[storage.identity()] = kind;
    return storage;
  }

  std::optional<Value> meaning_of(Value value) {
    Arena& arena = into_.arena();
    if (const auto array = numpy_array(value)) {
      // The tensor may outlive the arena that holds a short array's bytes.
      const Tensor tensor = *as_numpy_array(value);
      return arena.tensor(array->source ? tensor
                                        : Tensor::over(memory_source(read_all(values(tensor))),
                                                       tensor.dtype, tensor.shape));
    }
    if (numpy_scalar(value)) {
      Value& data = value.object()->arguments.tuple()[1];
      if (data.is(Kind::py2_string)) data = arena.text(data.text(), Kind::bytes);
    }
    std::optional<Value> text;
    if (const auto kind = kinds_.find(value.identity()); kind != kinds_.end()) {
      const SourcePtr& bytes = (*value.storage())->bytes;
      text = arena.text(bytes->size(), kind->second, [&](Buffer out) { read_into(bytes, out); });
    }
    // `torch.load` would fail to decode it.
    const Value final = text.value_or(value);
    if (final.is(Kind::py2_string) && !is_utf8(final.text())) {
      return arena.text(final.text(), Kind::bytes);
    }
    return text;
  }

  SourcePtr file_;
  Checkpoint& into_;
  std::unordered_map<const void*, Kind> kinds_;
  std::uint64_t deferred_bytes_ = 0;
};

}  // namespace

void read_plain_pickle(const SourcePtr& file, Checkpoint& into) {
  PlainDialect dialect(file, into);
  ByteReader in(*file, {0, file->size()}, "the pickle");
  into.root() = pickle::read(in, into.arena(), dialect, into.origin.globals);
  if (in.remaining() > 0) {
    fail(Fault::damaged,
         "{} bytes follow the pickle: several pickles, or a damaged torch.save file",
         in.remaining());
  }
  dialect.settle(into.root());
  check_graph(into.root(), file->size() - dialect.deferred_bytes());
  into.origin.format = Format::plain_pickle;
  into.origin.content = {file};
}

}  // namespace ckpt
