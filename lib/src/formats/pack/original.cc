#include "formats/pack/original.h"

#include "core/fail.h"
#include "formats/pack/forwarding_source.h"
#include "formats/pack/index.h"
#include "formats/pack/limits.h"
#include "formats/pack/store.h"
#include "formats/readers.h"

namespace ckpt::ckz {
namespace {

/// Limits what a parser may read. Its memory grows with that, and not with the size of the pack.
class RationedSource final : public ForwardingSource {
 public:
  RationedSource(SourcePtr bytes, std::uint64_t ration)
      : ForwardingSource(std::move(bytes)), ration_(ration) {}

  void lift() { is_lifted_ = true; }

  void read(std::uint64_t offset, Buffer out) const override {
    if (!is_lifted_ && (taken_ += out.size()) > ration_) {
      fail(Fault::unsupported,
           "opening it would parse more than {} bytes, the limit for a pack this size; unpack it "
           "first",
           ration_);
    }
    ForwardingSource::read(offset, out);
  }

 private:
  std::uint64_t ration_;
  mutable std::atomic<std::uint64_t> taken_ = 0;
  bool is_lifted_ = false;
};

std::vector<std::uint64_t> seams_of(const Extents& extents, const Store& store) {
  std::vector<std::uint64_t> seams;
  // A small pack can repeat its chunks without end, and the seams only serve speed.
  const std::size_t most = extents.count() + store.runs().size();
  for (std::size_t i = 0; i < extents.count() && seams.size() < most; ++i) {
    const Range target = extents.target(i);
    if (target.size() < kChunkBytes) continue;
    seams.push_back(extents.place(i).begin);
    auto run = std::ranges::upper_bound(store.runs(), target.begin);
    for (; run != store.runs().end() && *run < target.end; ++run) {
      seams.push_back(extents.place(i).begin + (*run - target.begin));
    }
  }
  return seams;
}

}  // namespace

Original original_of(Chain chain) {
  Original original{.bytes = chain.back().file};
  for (std::size_t i = chain.size(); i-- > 0;) {
    const Link& link = chain[i];
    if (!link.header) continue;
    Index index = naming(link.path.string(), [&] { return read_index(*link.file, *link.header); });
    Store::Input references;
    if (link.header->base) {
      references = {gathered_source(original.bytes, std::move(index.references)),
                    chain[i + 1].path};
    }
    const auto store =
        std::make_shared<Store>(std::move(index.chunks), Store::Input{link.file, link.path},
                                link.header->length(), std::move(references));
    if (i == 0) original.seams = seams_of(index.original, *store);
    original.bytes = gathered_source(store, std::move(index.original));
    original.audit = audit_of(store);
  }
  original.chain = std::move(chain);
  return original;
}

Original open_original(const std::filesystem::path& path, const BaseSearch& search) {
  return naming(path.string(),
                [&] { return original_of(follow_bases(Link::to(path, open_file(path)), search)); });
}

void read_original(const Original& original, Checkpoint& into) {
  if (has_pack_magic(*original.bytes)) fail(Fault::damaged, "the pack holds another pack");
  std::uint64_t disk_bytes = 0;
  for (const Link& link : original.chain) disk_bytes += link.file->size();
  const auto bytes =
      std::make_shared<RationedSource>(original.bytes, largest_structure(disk_bytes));
  read_file(bytes, into);
  bytes->lift();
}

}  // namespace ckpt::ckz
