#include "formats/byte_reader.h"

#include <algorithm>

#include "core/fail.h"

namespace ckpt {

std::size_t read_ahead(const Source& source, std::uint64_t offset, Buffer out, std::size_t needed) {
  for (;; out = out.first(std::max(out.size() / 2, needed))) {
    try {
      source.read(offset, out);
      return out.size();
    } catch (const Error& error) {
      if (error.fault() != Fault::damaged || out.size() <= needed) throw;
    }
  }
}

void ByteReader::require(std::uint64_t size) const {
  if (size > remaining()) {
    fail(Fault::damaged, "cut short: {} ends at byte {}, but {} more should follow", what_, end_,
         size - remaining());
  }
}

void ByteReader::refill(std::size_t size) {
  require(size);
  const std::size_t kept = unread_.size();
  const std::size_t wanted = std::min<std::uint64_t>(std::max(size, most_ahead_), remaining());
  if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
  buffer_.resize(wanted);
  buffer_.resize(kept +
                 read_ahead(source_, filled_to_, buffer_of(buffer_).subspan(kept), size - kept));
  if (buffer_.size() < wanted) most_ahead_ = buffer_.size();
  filled_to_ += buffer_.size() - kept;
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
