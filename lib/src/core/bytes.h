#pragma once

#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "ckpt/source.h"

namespace ckpt {

static_assert(std::endian::native == std::endian::little, "ckpt needs a little-endian host");

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline Buffer buffer_of(std::string& text) { return std::as_writable_bytes(std::span(text)); }
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <typename T>
void append(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Appends the length as a u64 and then the text, so that a series of them reads only one way.
inline void append_sized(std::string& out, std::string_view text) {
  append<std::uint64_t>(out, text.size());
  out += text;
}

/// Part of a source, with no check completed: for headers, which have no checksum.
inline std::string peek(const Source& source, std::uint64_t offset, std::size_t size) {
  std::string text(size, '\0');
  source.read(offset, buffer_of(text));
  return text;
}

}  // namespace ckpt
