#include "formats/pack/survey.h"

#include <algorithm>

#include "ckpt/tree.h"
#include "core/fail.h"
#include "formats/pack/forwarding_source.h"

namespace ckpt::ckz {
namespace {

/// Stands for the file, and sees at which offset an empty read of a storage arrives. So no reader
/// needs to tell where it found its storages.
class Locator final : public ForwardingSource {
 public:
  using ForwardingSource::ForwardingSource;

  void read(std::uint64_t offset, Buffer out) const override {
    if (out.data() != &probe_) return ForwardingSource::read(offset, out);
    arrival_ = offset;
  }

  std::optional<Range> locate(const Source& storage) {
    arrival_.reset();
    storage.read(0, {&probe_, 0});
    if (!arrival_ || storage.size() > size() - *arrival_) return std::nullopt;
    return Range{*arrival_, *arrival_ + storage.size()};
  }

 private:
  std::byte probe_{};
  mutable std::optional<std::uint64_t> arrival_;
};

/// The source with a CRC that `bytes` is, or is a view of. Null if there is none.
SourcePtr record_under(const SourcePtr& bytes) {
  if (!bytes || bytes->stated_crc()) return bytes;
  return bytes->inputs().size() == 1 ? record_under(bytes->inputs().front()) : nullptr;
}

std::vector<Region> regions_of(Value& root, Locator& locator, const SourcePtr& file) {
  std::vector<Region> regions;
  const auto add = [&](const Tensor& tensor, const std::string& path) {
    const SourcePtr record = record_under(tensor.storage->bytes);
    const Source& storage = record ? *record : *tensor.storage->bytes;
    const std::optional<Range> range = locator.locate(storage);
    if (!range || range->size() == 0) return;
    const Element element = element_for(tensor.dtype);
    regions.push_back({*range, range->size() % plane_count(element) == 0 ? element : Element::bits8,
                       path, record ? record : slice_source(file, *range)});
  };
  const auto add_all = [&](const std::vector<Entry>& entries) {
    for (const Entry& entry : entries) {
      if (entry.node() == nullptr) {
        if (entry.slot->storage() != nullptr) add(as_tensor(*entry.slot->storage()), entry.path);
        continue;
      }
      for (const Tensor& part : parts(*entry.node())) add(part, entry.path);
    }
  };
  const std::vector<Entry> values = list_values(root);
  add_all(values);
  add_all(hidden_tensors(values));
  return regions;
}

/// Tied tensors have one storage, and in old formats one storage can be a window on another.
void drop_overlaps(std::vector<Region>& regions) {
  std::ranges::stable_sort(regions, [](const Region& a, const Region& b) {
    return std::pair(a.range.begin, b.range.end) < std::pair(b.range.begin, a.range.end);
  });
  std::vector<Region> kept;
  kept.reserve(regions.size());
  for (Region& region : regions) {
    if (kept.empty() || region.range.begin >= kept.back().range.end) {
      kept.push_back(std::move(region));
    }
  }
  regions = std::move(kept);
}

}  // namespace

Survey survey(const Original& original) {
  const auto locator = std::make_shared<Locator>(original.bytes);
  Checkpoint checkpoint;
  Origin& origin = checkpoint.origin;
  origin.file = original.name();
  Survey found;
  naming(origin.file, [&] {
    read_original({original.chain, locator}, checkpoint);
    found.regions = regions_of(checkpoint.root(), *locator, original.bytes);
  });
  drop_overlaps(found.regions);
  origin.other_records.push_back(origin.recipe);
  for (const auto* sources : {&origin.content, &origin.other_records}) {
    for (const SourcePtr& source : *sources) {
      if (SourcePtr record = record_under(source)) found.records.push_back(std::move(record));
    }
  }
  return found;
}

}  // namespace ckpt::ckz
