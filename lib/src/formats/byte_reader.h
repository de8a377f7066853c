#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/bytes.h"

namespace ckpt {

/// Fills as much of `out` as is not damaged, and at least `needed` bytes. Returns how many. In a
/// pack, a damaged tensor must not take along the structure that stands before it.
std::size_t read_ahead(const Source& source, std::uint64_t offset, Buffer out, std::size_t needed);

/// Reads a range of a source front to back through a small buffer.
class ByteReader {
 public:
  /// `what` names the range in the message for reading past its end.
  ByteReader(const Source& source, Range range, std::string_view what)
      : source_(source), end_(range.end), filled_to_(range.begin), what_(what) {}

  std::uint64_t position() const { return filled_to_ - unread_.size(); }
  std::uint64_t remaining() const { return end_ - position(); }

  /// Valid until the next call.
  std::string_view take(std::size_t size) {
    if (size > unread_.size()) refill(size);
    const std::string_view taken(unread_.data(), size);
    unread_.remove_prefix(size);
    return taken;
  }

  template <typename T>
  T take() {
    return load<T>(take(sizeof(T)).data());
  }

  void take_into(Buffer out);
  void skip(std::uint64_t size);
  /// Throws unless `size` more bytes are there.
  void require(std::uint64_t size) const;

 private:
  void refill(std::size_t size);

  const Source& source_;
  std::uint64_t end_;
  std::uint64_t filled_to_;
  std::string_view what_;
  /// Shrinks once reading ahead has met damage.
  std::size_t most_ahead_ = 64 << 10;
  std::string buffer_;
  std::string_view unread_;
};

}  // namespace ckpt
