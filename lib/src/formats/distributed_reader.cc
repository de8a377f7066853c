#include <algorithm>
#include <map>

#include "ckpt/limits.h"
#include "core/fail.h"
#include "formats/graph_limits.h"
#include "formats/hub_folder.h"
#include "formats/pickle_reader.h"
#include "formats/readers.h"
#include "formats/tensor_fields.h"
#include "formats/torch_zip_reader.h"
#include "io/file.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;
using namespace fields;

struct Chunk {
  Shape offsets;
  Tensor tensor;
};

/// Joins chunks that may be cut anywhere: into slabs along `dim`, each joined along the later ones.
Tensor assemble(const std::vector<Chunk>& chunks, const Shape& shape, std::size_t dim,
                Allowance& allowance) {
  if (chunks.empty()) fail(Fault::damaged, "its chunks do not cover it");
  if (dim == shape.size()) return chunks.front().tensor;
  Shape cuts{0, shape[dim]};
  for (const Chunk& chunk : chunks) {
    cuts.insert(cuts.end(), {chunk.offsets[dim], chunk.offsets[dim] + chunk.tensor.shape[dim]});
  }
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  std::vector<std::vector<Chunk>> slabs(cuts.size() - 1);
  for (const Chunk& chunk : chunks) {
    const std::int64_t begin = chunk.offsets[dim];
    for (auto cut = std::ranges::lower_bound(cuts, begin); *cut < begin + chunk.tensor.shape[dim];
         ++cut) {
      allowance.spend(sizeof chunk + 3 * shape.size() * sizeof(std::int64_t));
      slabs[cut - cuts.begin()].push_back(
          {chunk.offsets, chunk.tensor.narrowed(dim, *cut - begin, cut[1] - *cut)});
    }
  }
  std::vector<Tensor> joined;
  joined.reserve(slabs.size());
  for (const std::vector<Chunk>& slab : slabs) {
    joined.push_back(assemble(slab, shape, dim + 1, allowance));
  }
  return joined.size() == 1 ? joined.front() : concatenated(joined, dim);
}

class DistributedReader {
 public:
  DistributedReader(fs::path directory, Checkpoint& into)
      : directory_(std::move(directory)), into_(into) {}

  void read() {
    const SourcePtr file = open_file(directory_ / ".metadata");
    into_.origin.content = {file};
    ByteReader in(*file, {0, file->size()}, ".metadata");
    pickle::Dialect plain;
    Value metadata = pickle::read(in, arena_, plain, into_.origin.globals);
    members_.add(metadata, file->size());
    allowance_.earn(file->size());
    for_each_child(field(metadata, "storage_data"), [&](Value index, const Value& place) {
      const Value offset = optional_field(index, "offset");
      places_[{text_of(field(index, "fqn")),
               offset.is(Value::Kind::none) ? Shape() : counts_in(offset)}] = place;
    });
    std::map<std::string, Value> nested_keys;
    for_each_child(optional_field(metadata, "planner_data"),
                   [&](Value name, const Value& keys) { nested_keys[text_of(name)] = keys; });

    into_.root() = into_.arena().object(Object::Form::dict);
    for_each_child(field(metadata, "state_dict_metadata"), [&](Value key, const Value& entry) {
      const std::string name = text_of(key);
      const bool is_tensor = optional_field(entry, "chunks").object() != nullptr;
      const Value value = is_tensor ? into_.arena().tensor(tensor(name, entry)) : other_value(name);
      const std::span<Value> keys = nested_keys[name].tuple();
      put(keys.empty() ? std::span(&key, 1) : keys, value);
    });
    check_graph(into_.root(), members_.pickle_bytes());
    into_.origin.format = Format::distributed;
  }

 private:
  /// None if a dataclass does not have it.
  Value optional_field(Value dataclass, std::string_view name) {
    const Object* object = dataclass.object();
    Object* fields = object != nullptr ? object->state().object() : nullptr;
    if (fields == nullptr) return {};
    allowance_.spend(object->steps.size() + fields->entries.size());
    const Value* field = fields->find(name);
    return field != nullptr ? *field : Value();
  }

  Value field(Value dataclass, std::string_view name) {
    const Value value = optional_field(dataclass, name);
    if (value.is(Value::Kind::none)) fail(Fault::damaged, ".metadata lacks the field {}", name);
    return value;
  }

  std::string text_of(Value key) {
    std::string text = key_text(key);
    allowance_.spend(text.size());
    return text;
  }

  Checkpoint stored(const std::string& name, const Shape& offsets) {
    allowance_.spend(name.size());
    const auto place = places_.find({name, offsets});
    if (place == places_.end()) {
      fail(Fault::damaged, ".metadata does not say where {} is stored", name);
    }
    for_each_child(
        optional_field(place->second, "transform_descriptors"), [&](Value, const Value& transform) {
          fail(Fault::unsupported, "{} is stored through the transform {}", name, repr(transform));
        });
    const std::string file_name = text_of(field(place->second, "relative_path"));
    auto& [file, unread] = files_[hub::plain_name(file_name)];
    if (!file) {
      file = open_file(into_.origin.members.emplace_back(hub::member(directory_, file_name)));
      unread = file->size();
    }
    const std::uint64_t begin = count_in(field(place->second, "offset"));
    const std::uint64_t end = begin + count_in(field(place->second, "length"));
    if (end > file->size()) {
      fail(Fault::damaged, "cut short: {} has {} bytes, but a part of {} ends at byte {}",
           file_name, file->size(), name, end);
    }
    // Only parts that overlap can add up to more than their file.
    const std::uint64_t fresh = std::min(unread, end - begin);
    unread -= fresh;
    allowance_.spend((end - begin - fresh) * limits::kCopiesPerByte);
    Checkpoint member = read_member(read_saved_file, slice_source(file, {begin, end}),
                                    directory_ / file_name, into_);
    members_.add(member.root(), member.origin.content.front()->size());
    return member;
  }

  Value other_value(const std::string& name) {
    const Checkpoint member = stored(name, {});
    into_.borrow_from(member);
    return member.root();
  }

  Tensor tensor(const std::string& name, Value entry) {
    const Value properties = field(entry, "properties");
    const std::span<Value> state =
        properties.object() != nullptr ? properties.object()->state().tuple() : std::span<Value>();
    const DType dtype = dtype_in(state.empty() ? field(properties, "dtype") : state.front());
    const Shape shape = shape_in(field(entry, "size"));
    if (element_count(shape) == 0U) return zeros(dtype, shape);
    std::vector<Chunk> chunks;
    for_each_child(field(entry, "chunks"), [&](Value, const Value& described) {
      const Shape offsets = counts_in(field(described, "offsets"));
      const Shape sizes = shape_in(field(described, "sizes"));
      if (element_count(sizes) == 0U) return;
      const Checkpoint member = stored(name, offsets);
      const Tensor& chunk = tensor_in(member.root());
      bool fits = chunk.storage && chunk.dtype == dtype && chunk.shape == sizes &&
                  sizes.size() == shape.size() && offsets.size() == shape.size();
      for (std::size_t dim = 0; fits && dim < shape.size(); ++dim) {
        fits = offsets[dim] <= shape[dim] - sizes[dim];
      }
      if (!fits) fail(Fault::damaged, "a chunk of {} is not what .metadata describes", name);
      name_records(*chunk.storage->bytes, name);
      // For the pieces that other chunks may cut it into.
      allowance_.earn(member.origin.content.front()->size());
      chunks.push_back({offsets, chunk});
    });
    return compacted(naming(name, [&] { return assemble(chunks, shape, 0, allowance_); }));
  }

  /// String keys make dicts and integer keys lists, as the planner flattened them.
  void put(std::span<const Value> keys, Value value) {
    Value* slot = &into_.root();
    for (const Value& key : keys) {
      const Object::Form form = key.is_string() ? Object::Form::dict : Object::Form::list;
      allowance_.spend(sizeof(Object) + (key.is_string() ? key.text().size() : 0));
      if (slot->is(Value::Kind::none)) *slot = into_.arena().object(form);
      Object* parent = slot->object();
      if (parent == nullptr || parent->form != form) {
        fail(Fault::damaged, ".metadata puts a value inside another");
      }
      if (key.is_string()) {
        const auto [at, is_new] =
            positions_.try_emplace({parent, key.text()}, parent->entries.size());
        if (is_new) parent->add(into_.arena(), key.text(), Value());
        slot = &parent->entries[at->second].value;
      } else {
        const std::size_t index = count_in(key);
        if (index >= parent->items.size()) list_items_ += index + 1 - parent->items.size();
        if (list_items_ > limits::kRepeatedValues + places_.size()) {
          fail(Fault::unsupported, ".metadata describes lists past the limit");
        }
        parent->items.resize(std::max(parent->items.size(), index + 1));
        slot = &parent->items[index];
      }
    }
    *slot = value;
  }

  fs::path directory_;
  Checkpoint& into_;
  /// Holds `.metadata`, which is not needed afterwards.
  Arena arena_;
  std::map<std::pair<std::string, Shape>, Value> places_;
  Allowance allowance_;
  GraphCheck members_;
  /// Each with the count of its bytes that no part has claimed.
  std::map<std::string, std::pair<SourcePtr, std::uint64_t>> files_;
  std::map<std::pair<const Object*, std::string_view>, std::size_t> positions_;
  std::uint64_t list_items_ = 0;
};

}  // namespace

void read_distributed(const fs::path& directory, Checkpoint& into) {
  DistributedReader(directory, into).read();
}

}  // namespace ckpt
