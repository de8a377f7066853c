#include "ops/storages.h"

#include <algorithm>
#include <unordered_map>

namespace ckpt {
namespace {

void trim(std::vector<Tensor*>& views) {
  std::ranges::sort(views, {},
                    [](const Tensor* view) { return std::pair(view->extent().begin, view); });
  views.erase(std::unique(views.begin(), views.end()), views.end());
  const StoragePtr old = views.front()->storage;
  std::uint64_t unit = width(old->element.value_or(DType::uint8));
  for (const Tensor* view : views) unit = std::max<std::uint64_t>(unit, width(view->dtype));

  std::vector<Range> kept;
  std::vector<std::uint64_t> new_starts;
  std::uint64_t size = 0;
  for (const Tensor* view : views) {
    const Range extent = view->extent();
    const Range whole{extent.begin / unit * unit,
                      std::min((extent.end + unit - 1) / unit * unit, old->bytes->size())};
    if (kept.empty() || whole.begin > kept.back().end) kept.push_back({whole.begin, whole.begin});
    new_starts.push_back(size - (kept.back().end - whole.begin) + extent.begin % unit);
    size += std::max(kept.back().end, whole.end) - kept.back().end;
    kept.back().end = std::max(kept.back().end, whole.end);
  }
  if (size == old->bytes->size()) return;

  std::vector<SourcePtr> pieces;
  pieces.reserve(kept.size());
  for (const Range& range : kept) pieces.push_back(slice_source(old->bytes, range));
  const auto trimmed = std::make_shared<Storage>(
      Storage{joined_source(std::move(pieces)), old->element, old->location});
  for (std::size_t i = 0; i < views.size(); ++i) {
    views[i]->offset = static_cast<std::int64_t>(new_starts[i] / width(views[i]->dtype));
    views[i]->storage = trimmed;
  }
}

}  // namespace

void trim_storages(Value& root, const std::unordered_set<const Storage*>& storages) {
  std::unordered_map<const Storage*, std::vector<Tensor*>> views;
  std::unordered_set<const Storage*> needed_whole;
  for_each_data_slot(root, [&](const Value& slot) {
    TensorNode* node = slot.tensor();
    if (node == nullptr) {
      needed_whole.insert(slot.storage()->get());
    } else if (storages.contains(node->tensor.storage.get())) {
      views[node->tensor.storage.get()].push_back(&node->tensor);
    }
  });
  for (auto& [storage, tensors] : views) {
    if (!needed_whole.contains(storage)) trim(tensors);
  }
}

}  // namespace ckpt
