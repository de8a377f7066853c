#include "ops/storages.h"

#include <algorithm>
#include <unordered_map>

namespace ckpt {
namespace {

using Views = std::unordered_map<const Storage*, std::vector<Tensor*>>;

/// The distinct tensors on each storage that may be trimmed: one that is itself a value may not.
Views views_below(Value& root) {
  Views views;
  std::vector<const Storage*> bare;
  for_each_data_slot(root, [&](const Value& slot) {
    TensorNode* node = slot.tensor();
    if (node == nullptr) bare.push_back(slot.storage()->get());
    if (node != nullptr && !node->special) {
      views[node->tensor.storage.get()].push_back(&node->tensor);
    }
  });
  for (const Storage* storage : bare) views.erase(storage);
  for (auto& [storage, tensors] : views) {
    std::ranges::sort(tensors);
    tensors.erase(std::unique(tensors.begin(), tensors.end()), tensors.end());
  }
  return views;
}

void trim(std::vector<Tensor*>& views) {
  const Tensor first = *views.front();
  const auto is_first = [&](const Tensor* view) { return view->is_alias_of(first); };
  if (first.nbytes() < first.extent().size() && std::ranges::all_of(views, is_first)) {
    const Tensor packed = compacted(first, first.storage->location);
    for (Tensor* view : views) *view = packed;
    return;
  }
  std::ranges::sort(views, {}, [](const Tensor* view) { return view->extent().begin; });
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

StorageUse::StorageUse(Value& root) : shared_(views_below(root)) {
  std::erase_if(shared_, [](const auto& use) { return use.second.size() == 1; });
}

void StorageUse::trim_vacated(Value& root) const {
  if (shared_.empty()) return;
  for (auto& [storage, views] : views_below(root)) {
    const auto before = shared_.find(storage);
    if (before != shared_.end() && !std::ranges::includes(views, before->second)) trim(views);
  }
}

std::uint64_t shrink_views(Value& root) {
  std::uint64_t saved = 0;
  for (auto& [storage, views] : views_below(root)) {
    saved += storage->bytes->size();
    trim(views);
    saved -= views.front()->storage->bytes->size();
  }
  return saved;
}

}  // namespace ckpt
