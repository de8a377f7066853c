#include "formats/graph_limits.h"

#include <algorithm>
#include <unordered_set>

#include "ckpt/limits.h"
#include "ckpt/text.h"
#include "core/numpy.h"
#include "formats/allowance.h"

namespace ckpt {
namespace {

/// Passing over a value in a search takes about this share of the time of visiting it.
constexpr double kGlance = 1.0 / 16;

/// Null if it has no storage of its own.
const Tensor* stored_tensor(Value value) {
  const TensorNode* node = value.tensor();
  if (node == nullptr || (node->special && !node->special->stored)) return nullptr;
  return node->special ? &*node->special->stored : &node->tensor;
}

std::size_t field_count(const Object* object) {
  if (object == nullptr) return 0;
  const Object* attributes = object->state().object();
  return object->arguments.tuple().size() +
         (attributes != nullptr ? attributes->entries.size() : 0);
}

std::uint64_t data_size(Value value) {
  if (value.is_string() || value.is(Value::Kind::bytes) || value.is(Value::Kind::big_integer)) {
    return value.text().size();
  }
  if (value.storage() != nullptr) return (*value.storage())->bytes->size();
  if (const auto array = numpy_array(value)) return array->bytes.size();
  const Tensor* tensor = stored_tensor(value);
  return tensor != nullptr ? tensor->nbytes() : 0;
}

/// Tied tensors are read, and may be written, once under each name.
void check_views(Value& root, double viewed_bytes) {
  if (viewed_bytes <= limits::kExpandedBytes) return;
  std::unordered_set<const Storage*> seen;
  double stored_bytes = 0;
  for_each_data_slot(root, [&](const Value& slot) {
    const Tensor* tensor = stored_tensor(slot);
    const StoragePtr* storage = tensor != nullptr ? &tensor->storage : slot.storage();
    if (storage != nullptr && seen.insert(storage->get()).second) {
      stored_bytes += static_cast<double>((*storage)->bytes->size());
    }
  });
  if (viewed_bytes > stored_bytes * limits::kViewsPerByte + limits::kExpandedBytes) {
    fail(Fault::unsupported, "its values repeat their storages past the limit of {} times and {}",
         limits::kViewsPerByte, human_bytes(limits::kExpandedBytes));
  }
}

}  // namespace

void GraphCheck::add(Value& root, std::uint64_t pickle_bytes) {
  pickle_bytes_ += pickle_bytes;
  check_data(root);
  total_.data_bytes = 0;
  enter(root, 0, 0);
  check_views(root, total_.data_bytes);
  containers_ = decltype(containers_)(&memory_);
}

void GraphCheck::check_data(Value& root) {
  double viewed_bytes = 0;
  std::unordered_set<const Object*> large;
  for_each_slot(root, [&](const Value& slot) {
    // Objects that share their arguments or their state are still compared and converted apart.
    constexpr std::size_t kFewFields = 64;
    const std::size_t fields = field_count(slot.object());
    if (fields > kFewFields && large.insert(slot.object()).second) {
      charge(static_cast<double>(fields));
    }
    charge_parts(slot, 0);
    const Tensor* tensor = stored_tensor(slot);
    if (tensor == nullptr) return;
    const std::uint64_t bytes = tensor->nbytes();
    viewed_bytes += static_cast<double>(bytes);
    expanded_bytes_ += bytes - std::min(bytes, tensor->storage->bytes->size());
    if (expanded_bytes_ > limits::kExpandedBytes) {
      fail(Fault::unsupported, "expanded views outgrow their storages by more than the limit of {}",
           human_bytes(limits::kExpandedBytes));
    }
  });
  check_views(root, viewed_bytes);
}

void GraphCheck::charge(double values, double path_size) {
  // No value takes less than a byte to spell, and real paths are far shorter than this.
  constexpr double kPathBytesPerPickleByte = 64;
  const auto spelled = static_cast<double>(pickle_bytes_);
  total_.values += values;
  total_.path_bytes += values * path_size;
  if (total_.values > spelled + limits::kRepeatedValues ||
      total_.path_bytes > spelled * kPathBytesPerPickleByte + limits::kRepeatedPathBytes) {
    fail_multiplied();
  }
}

/// A walk searches an object's attributes to tell whether it is a module, and then those of a
/// module for its children.
void GraphCheck::charge_lookups(const Object& object, double path_size) {
  std::size_t searched = object.steps.size();
  if (const Object* attributes = object.state().object()) {
    searched += attributes->entries.size();
    for (const char* name :
         {"_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"}) {
      const Value* group = object.attribute(name);
      if (group == nullptr || group->object() == nullptr) continue;
      searched += group->object()->entries.size();
      charge(static_cast<double>(group->object()->items.size()), path_size);
    }
  }
  charge(static_cast<double>(searched) * kGlance, path_size);
}

/// The parts of a special tensor are searched for wherever it stands.
void GraphCheck::charge_parts(Value tensor, double path_size) {
  if (tensor.tensor() == nullptr || !tensor.tensor()->special) return;
  double values = 0;
  for_each_slot(tensor, [&](const Value& slot) { values += slot.is_compound() ? 1 : 2 * kGlance; });
  charge(values, path_size);
}

/// Adds up what `walk` would meet, without entering a shared container twice. One that is part of a
/// cycle must be entered each time, since what lies below it depends on the way to it.
void GraphCheck::enter(Value value, double path_size, std::size_t depth) {
  charge(1, path_size);
  if (const Object* object = value.object()) charge_lookups(*object, path_size);
  charge_parts(value, path_size);
  total_.data_bytes += static_cast<double>(data_size(value));
  if (!is_container(value) || value.identity() == nullptr) {
    // The members of a set, and an object's arguments, are compared at each of its paths.
    const Object* object = value.object();
    if (object == nullptr) return;
    return charge(static_cast<double>(object->items.size() + object->arguments.tuple().size()),
                  path_size);
  }

  const auto [found, is_new] = containers_.try_emplace(value.identity());
  Container& container = found->second;
  if (!is_new && container.is_open) {
    ++cycles_;
    return;
  }
  const std::size_t deepest = depth + (is_new ? 1 : container.cost.depth);
  if (deepest > limits::kNesting) {
    fail(Fault::unsupported, "values are nested more than {} deep", limits::kNesting);
  }
  if (!is_new) {
    total_.depth = std::max(total_.depth, deepest);
    total_.data_bytes += container.cost.data_bytes;
    total_.path_bytes += container.cost.path_bytes;
    return charge(container.cost.values, path_size);
  }

  const Cost before = total_;
  const std::uint64_t cycles_before = cycles_;
  total_.depth = deepest;
  for_each_child(value, [&](Value key, const Value& child) {
    const auto size =
        static_cast<double>(key.is_string() ? key.text().size() : key_text(key).size());
    // Any other key has to be put into words, and a long integer takes quadratic time.
    constexpr double kBytesPerValue = 32;
    if (!key.is_string() && size > 2 * kBytesPerValue) {
      charge(size / kBytesPerValue * size / kBytesPerValue, path_size);
    }
    enter(child, path_size + 1 + size, depth + 1);
  });
  const double values = total_.values - before.values;
  container = {false,
               {values, total_.path_bytes - before.path_bytes - values * path_size,
                total_.data_bytes - before.data_bytes, total_.depth - depth}};
  total_.depth = std::max(total_.depth, before.depth);
  if (cycles_ != cycles_before) containers_.erase(value.identity());
}

}  // namespace ckpt
