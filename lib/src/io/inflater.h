#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <mutex>

#include "io/file.h"

namespace ckpt {

/// Reads the deflate streams of one file at any offset, in bounded memory and linear time. Reading
/// front to back inflates as it goes. Any other order inflates that stream into a temporary file.
class Inflater {
 public:
  explicit Inflater(SourcePtr file);
  ~Inflater();

  /// Returns false if the stream in `packed` is corrupt or does not hold `size` bytes.
  bool read(Range packed, std::uint64_t size, std::uint64_t offset, Buffer out);

 private:
  class Cursor;

  std::list<Cursor> take_cursor(Range packed, std::uint64_t size, std::uint64_t offset);
  bool read_spilled(Range packed, std::uint64_t size, std::uint64_t offset, Buffer out);

  SourcePtr file_;
  std::mutex cursor_mutex_;
  /// Streams that were left midway, the newest first.
  std::list<Cursor> cursors_;

  std::mutex spill_mutex_;
  Descriptor spill_;
  std::uint64_t spill_size_ = 0;
  /// From where a stream begins in the file to where it is in `spill_`; nothing if it is corrupt.
  std::map<std::uint64_t, std::optional<std::uint64_t>> spilled_;
};

}  // namespace ckpt
