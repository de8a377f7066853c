#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/bytes.h"

namespace ckpt {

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
  std::string buffer_;
  std::string_view unread_;
};

}  // namespace ckpt
