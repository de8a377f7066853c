#include "formats/byte_reader.h"

#include <algorithm>

#include "core/fail.h"

namespace ckpt {

void ByteReader::require(std::uint64_t size) const {
  if (size > remaining()) {
    fail(Fault::damaged, "cut short: {} ends at byte {}, but {} more should follow", what_, end_,
         size - remaining());
  }
}

void ByteReader::refill(std::size_t size) {
  require(size);
  constexpr std::size_t kBufferBytes = 64 << 10;
  const std::size_t kept = unread_.size();
  const std::size_t wanted = std::min<std::uint64_t>(std::max(size, kBufferBytes), remaining());
  if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
  buffer_.resize(wanted);
  source_.read(filled_to_, buffer_of(buffer_).subspan(kept));
  filled_to_ += wanted - kept;
  unread_ = buffer_;
}

void ByteReader::take_into(Buffer out) {
  require(out.size());
  constexpr std::size_t kPieceBytes = 32 << 10;
  while (!out.empty()) {
    const std::string_view piece = take(std::min(out.size(), kPieceBytes));
    std::memcpy(out.data(), piece.data(), piece.size());
    out = out.subspan(piece.size());
  }
}

void ByteReader::skip(std::uint64_t size) {
  require(size);
  const std::size_t buffered = std::min<std::uint64_t>(size, unread_.size());
  unread_.remove_prefix(buffered);
  filled_to_ += size - buffered;
}

}  // namespace ckpt
