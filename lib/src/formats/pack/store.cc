#include "formats/pack/store.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/pack/checksum.h"
#include "formats/pack/chunk_cache.h"
#include "formats/pack/limits.h"
#include "io/scratch.h"

namespace ckpt::ckz {
namespace {

std::uint64_t total_size(const std::vector<Chunk>& chunks) {
  std::uint64_t size = 0;
  for (const Chunk& chunk : chunks) size += chunk.size;
  return size;
}

class Audit final : public Source {
 public:
  explicit Audit(std::shared_ptr<const Store> store)
      : Source(store->size()), store_(std::move(store)) {}

  void read(std::uint64_t offset, Buffer out) const override { store_->read(offset, out); }
  Access access() const override { return store_->access(); }
  std::vector<Range> unchecked() const override { return store_->unread(); }

 private:
  std::shared_ptr<const Store> store_;
};

}  // namespace

Store::Store(std::vector<Chunk> chunks, Input file, std::uint64_t offset, Input references)
    : Source(total_size(chunks)),
      chunks_(std::move(chunks)),
      inputs_{std::move(file.bytes)},
      name_(std::move(file.name)),
      base_name_(std::move(references.name)),
      uses_(chunks_.size()) {
  if (references.bytes) inputs_.push_back(std::move(references.bytes));
  places_.reserve(chunks_.size());
  Place next{.file = offset};
  bool is_in_run = false;
  for (const Chunk& chunk : chunks_) {
    if (chunk.size == kChunkBytes && !is_in_run) runs_.push_back(next.store);
    is_in_run = chunk.size == kChunkBytes;
    places_.push_back(next);
    next.store += chunk.size;
    next.file += chunk.stored_size;
    if (chunk.mode != Mode::alone) next.reference += chunk.size;
  }
}

Store::~Store() { cache::forget(this); }

Access Store::access() const { return {.preferred_read = kChunkBytes, .scratch_per_byte = 1}; }

void Store::read(std::uint64_t offset, Buffer out) const {
  std::size_t number =
      std::ranges::upper_bound(places_, offset, {}, &Place::store) - places_.begin() - 1;
  for (; !out.empty(); ++number) {
    const std::size_t skipped = offset - places_[number].store;
    const Buffer part = out.first(std::min(out.size(), chunks_[number].size - skipped));
    if (uses_[number].is_spilled) {
      spill_.read_at(offset, part);
    } else if (part.size() == chunks_[number].size) {
      decode_whole(number, part);
    } else {
      read_part(number, skipped, part);
    }
    out = out.subspan(part.size());
    offset += part.size();
  }
}

void Store::decode_whole(std::size_t number, Buffer out) const {
  const Chunk& chunk = chunks_[number];
  uses_[number].is_touched = true;
  if (chunk.mode != Mode::alone) inputs_.back()->read(places_[number].reference, out);
  const Scratch stored(chunk.stored_size);
  inputs_.front()->read(places_[number].file, stored.buffer());
  if (chunk.mode != Mode::copy && !is_intact(stored.buffer(), chunk.stored_checksum)) {
    fail(Fault::damaged, "{}: checksum mismatch", name_);
  }
  if (!decode(chunk, stored.buffer(), out)) {
    fail(Fault::damaged, "{}: corrupt compressed data", name_);
  }
  if (is_intact(out, chunk.checksum)) return;
  if (chunk.mode == Mode::alone) fail(Fault::damaged, "{}: checksum mismatch", name_);
  fail(Fault::damaged, "{}: its base {} is not as it was when the delta was made", name_,
       base_name_);
}

void Store::read_part(std::size_t number, std::size_t offset, Buffer out) const {
  constexpr unsigned kMostPartialDecodes = 5;
  cache::Entry whole = cache::find(this, number);
  if (!whole) {
    const auto fresh = std::make_shared<std::string>(chunks_[number].size, '\0');
    decode_whole(number, buffer_of(*fresh));
    whole = fresh;
    Use& use = uses_[number];
    if (cache::add(this, number, whole) && ++use.partial_decodes >= kMostPartialDecodes) {
      const std::lock_guard lock(spill_mutex_);
      if (!spill_) spill_ = open_scratch_file();
      spill_.write_at(places_[number].store, bytes_of(*whole));
      use.is_spilled = true;
    }
  }
  std::ranges::copy(bytes_of(*whole).subspan(offset, out.size()), out.begin());
}

std::vector<Range> Store::unread() const {
  std::vector<Range> ranges;
  for (std::size_t number = 0; number < chunks_.size(); ++number) {
    const std::uint64_t begin = places_[number].store;
    if (!uses_[number].is_touched) ranges.push_back({begin, begin + chunks_[number].size});
  }
  return ranges;
}

SourcePtr audit_of(std::shared_ptr<const Store> store) {
  return slice_source(std::make_shared<Audit>(std::move(store)), {});
}

}  // namespace ckpt::ckz
