#include "io/inflater.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "io/scratch.h"

namespace ckpt {

class Inflater::Cursor {
 public:
  Cursor(Range packed, std::uint64_t size) : start_(packed.begin), unread_(packed), size_(size) {
    isal_inflate_init(state_.get());
  }

  bool is_at(Range packed, std::uint64_t offset) const {
    return start_ == packed.begin && position_ == offset;
  }

  bool advance(const Source& file, Buffer out) {
    constexpr std::size_t kMostAtOnce = 1 << 30;
    constexpr std::size_t kInputBytes = 64 << 10;
    while (!out.empty()) {
      if (state_->avail_in == 0 && unread_.size() > 0) {
        const Buffer input = input_.take(std::min<std::uint64_t>(unread_.size(), kInputBytes));
        file.read(unread_.begin, input);
        unread_.begin += input.size();
        state_->next_in = reinterpret_cast<std::uint8_t*>(input.data());
        state_->avail_in = static_cast<std::uint32_t>(input.size());
      }
      const auto room = static_cast<std::uint32_t>(std::min(out.size(), kMostAtOnce));
      const std::uint32_t had = state_->avail_in;
      state_->next_out = reinterpret_cast<std::uint8_t*>(out.data());
      state_->avail_out = room;
      if (isal_inflate(state_.get()) != ISAL_DECOMP_OK) return false;
      const std::size_t made = room - state_->avail_out;
      if (made == 0 && state_->avail_in == had) return false;
      out = out.subspan(made);
      position_ += made;
    }
    return true;
  }

  bool at_end() const { return position_ == size_; }

 private:
  std::uint64_t start_;
  Range unread_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
  std::unique_ptr<inflate_state> state_ = std::make_unique_for_overwrite<inflate_state>();
  WorkBuffer input_;
};

Inflater::Inflater(SourcePtr file) : file_(std::move(file)) {}
Inflater::~Inflater() = default;

std::list<Inflater::Cursor> Inflater::take_cursor(Range packed, std::uint64_t size,
                                                  std::uint64_t offset) {
  std::list<Cursor> taken;
  if (offset == 0) {
    taken.emplace_back(packed, size);
    return taken;
  }
  const std::lock_guard lock(cursor_mutex_);
  const auto found =
      std::ranges::find_if(cursors_, [&](const Cursor& c) { return c.is_at(packed, offset); });
  if (found != cursors_.end()) taken.splice(taken.end(), cursors_, found);
  return taken;
}

bool Inflater::read(Range packed, std::uint64_t size, std::uint64_t offset, Buffer out) {
  std::list<Cursor> cursor = take_cursor(packed, size, offset);
  if (cursor.empty()) return read_spilled(packed, size, offset, out);
  if (!cursor.front().advance(*file_, out)) return false;
  if (!cursor.front().at_end()) {
    constexpr std::size_t kMostCursors = 64;
    const std::lock_guard lock(cursor_mutex_);
    cursors_.splice(cursors_.begin(), cursor);
    if (cursors_.size() > kMostCursors) cursors_.pop_back();
  }
  return true;
}

bool Inflater::read_spilled(Range packed, std::uint64_t size, std::uint64_t offset, Buffer out) {
  std::unique_lock lock(spill_mutex_);
  if (!spilled_.contains(packed.begin)) {
    if (!spill_) spill_ = open_scratch_file();
    const Scratch scratch(256 << 10);
    Cursor cursor(packed, size);
    bool sound = true;
    for (std::uint64_t done = 0; sound && done < size; done += scratch.buffer().size()) {
      const Buffer piece = scratch.buffer().first(std::min(scratch.buffer().size(), size - done));
      sound = cursor.advance(*file_, piece);
      if (sound) spill_.write_at(spill_size_ + done, piece);
    }
    spilled_[packed.begin] = sound ? std::optional(spill_size_) : std::nullopt;
    if (sound) spill_size_ += size;
  }
  const std::optional<std::uint64_t> start = spilled_[packed.begin];
  lock.unlock();
  if (start) spill_.read_at(*start + offset, out);
  return start.has_value();
}

}  // namespace ckpt
