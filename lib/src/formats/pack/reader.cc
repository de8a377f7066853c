#include "formats/pack/reader.h"

#include <algorithm>
#include <mutex>

#include "core/fail.h"
#include "formats/pack/forwarding_source.h"
#include "formats/pack/survey.h"

namespace ckpt::ckz {
namespace {

class DamageNamer final : public ForwardingSource {
 public:
  explicit DamageNamer(const Original& original)
      : ForwardingSource(original.bytes), original_{original.chain, original.bytes} {}

  void read(std::uint64_t offset, Buffer out) const override {
    try {
      ForwardingSource::read(offset, out);
    } catch (const Error& error) {
      if (error.fault() != Fault::damaged) throw;
      const Region* region = damaged_region(offset, out);
      naming(original_.name(), [&] {
        if (region != nullptr) fail(Fault::damaged, "{} in tensor {}", error.what(), region->path);
        fail(Fault::damaged, "{} in the checkpoint's structure", error.what());
      });
    }
  }

 private:
  /// Found only when there is damage, so that a sound pack pays nothing for the names.
  const std::vector<Region>& regions() const {
    const std::lock_guard lock(mutex_);
    if (!regions_) {
      try {
        regions_ = survey(original_).regions;
      } catch (const Error&) {
        regions_.emplace();
      }
    }
    return *regions_;
  }

  /// Reads the tensors in a range that failed, one by one.
  const Region* damaged_region(std::uint64_t offset, Buffer room) const {
    const std::uint64_t end = offset + room.size();
    const std::vector<Region>& all = regions();
    auto region =
        std::ranges::upper_bound(all, offset, {}, [](const Region& one) { return one.range.end; });
    for (; region != all.end() && region->range.begin < end; ++region) {
      const Range part{std::max(offset, region->range.begin), std::min(end, region->range.end)};
      try {
        ForwardingSource::read(part.begin, room.first(part.size()));
      } catch (const Error&) {
        return &*region;
      }
    }
    return nullptr;
  }

  Original original_;
  mutable std::mutex mutex_;
  mutable std::optional<std::vector<Region>> regions_;
};

}  // namespace

SourcePtr naming_damage(const Original& original) {
  return original.is_packed() ? std::make_shared<DamageNamer>(original) : original.bytes;
}

void read_pack(const SourcePtr& file, Checkpoint& into) {
  Original original = original_of(follow_bases(Link::to(into.origin.file, file)));
  original.bytes = naming_damage(original);
  read_original(original, into);
  into.origin.has_crc = true;
  into.origin.other_records.push_back(original.audit);
}

}  // namespace ckpt::ckz
