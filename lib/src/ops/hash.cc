#include "ckpt/hash.h"

#include <algorithm>

#include "ckpt/weights.h"
#include "core/bytes.h"
#include "kernels/hasher.h"

namespace ckpt {
namespace {

HasherFactory factory_for(Algorithm algorithm) {
  return algorithm == Algorithm::sha256 ? sha256_hasher : xxh128_hasher;
}

/// The tensors to hash. Those that are not nodes of the graph already are made in `arena`.
struct Subjects {
  Arena arena;
  std::vector<Entry> tensors;
  std::vector<Entry> opaque;

  void add(std::string path, Value tensor) {
    tensors.push_back({std::move(path), 0, arena.tuple({tensor}).tuple().data()});
  }

  Subjects(const Checkpoint& checkpoint, const HashOptions& options) {
    if (options.normalize) {
      tensors = normalized(one_weight_set(checkpoint, options.run).tensors, checkpoint.name());
      return;
    }
    for (Entry& entry : list_values(checkpoint.root())) {
      if (entry.node() != nullptr) {
        tensors.push_back(std::move(entry));
      } else if (auto array = options.numpy ? as_numpy_array(*entry.slot) : std::nullopt) {
        add(std::move(entry.path), arena.tensor(*std::move(array)));
      } else if (entry.slot->is_compound()) {
        opaque.push_back(std::move(entry));
      }
    }
  }

  /// A tensor in an opaque object has no path, but two files that differ in one are not the same.
  void add_hidden() {
    std::size_t count = 0;
    for (const Entry& entry : hidden_tensors(opaque)) {
      add("#" + std::to_string(count++),
          entry.node() != nullptr ? *entry.slot : arena.tensor(as_tensor(*entry.slot->storage())));
    }
  }
};

void append_outline(std::string& out, const Tensor& tensor) {
  append_sized(out, name(tensor.dtype));
  append_sized(out, to_string(tensor.shape));
}

}  // namespace

Digest digest_of(const Checkpoint& checkpoint, const HashOptions& options) {
  Subjects subjects(checkpoint, options);
  subjects.add_hidden();
  std::vector<Entry>& tensors = subjects.tensors;
  std::vector<SourcePtr> sources;
  for (const Entry& entry : tensors) {
    for (const Tensor& part : parts(*entry.node())) sources.push_back(values(part));
  }
  const std::vector<Digest> digests =
      chunked_digests(sources, factory_for(options.algorithm), options.run);

  const auto hasher = factory_for(options.algorithm)();
  auto digest = digests.begin();
  std::vector<Digest> records;
  std::string record;
  for (const Entry& entry : tensors) {
    const TensorNode& node = *entry.node();
    record.clear();
    append_sized(record, entry.path);
    append_outline(record, node.tensor);
    if (node.special) {
      append_sized(record, name(node.special->layout));
      append_sized(record, node.special->properties);
      for (const Tensor& part : parts(node)) {
        append_outline(record, part);
        record += text_of(digest++->bytes());
      }
    } else {
      append_sized(record, "dense");
      record += text_of(digest++->bytes());
    }
    hasher->update(bytes_of(record));
    records.push_back(hasher->finish());
  }
  std::ranges::sort(records, {}, [](const Digest& d) { return text_of(d.bytes()); });
  hasher->update(bytes_of("ckpt digest 1\n"));
  for (const Digest& each : records) hasher->update(each.bytes());
  return hasher->finish();
}

std::vector<TensorHash> hash_tensors(const Checkpoint& checkpoint, const HashOptions& options) {
  Subjects subjects(checkpoint, options);
  std::vector<Item> items;
  for (const Entry& entry : subjects.tensors) {
    if (!entry.node()->special) items.push_back({values(entry.node()->tensor)});
  }
  const Pass pass(std::move(items), Pass::kWholeItems);
  SpanHashes hashes(pass, factory_for(options.algorithm), options.run);
  pass.run(options.run, [&](Span& span) { hashes.consume(span); });

  std::vector<TensorHash> result;
  std::size_t span = 0;
  for (Entry& entry : subjects.tensors) {
    result.push_back({std::move(entry.path), entry.node()->special
                                                 ? std::nullopt
                                                 : std::optional(hashes.of_span(span++))});
  }
  return result;
}

}  // namespace ckpt
