#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "formats/zip_reader.h"

namespace ckpt::zip {

/// Finds the records of a zip that has lost its directory, by following their local headers.
class Scanner {
 public:
  /// What a record with this name should hold, if that is known.
  using SizeOf = std::function<std::optional<std::uint64_t>(std::string_view name)>;

  explicit Scanner(const Source& file) : file_(file) {}

  /// The next record, if the file has its header, all of its length and its CRC. The payload is
  /// not checked. The name lasts as long as the scanner.
  std::optional<Entry> next(const SizeOf& size_of);

  /// After `next` has failed, moves on to the first header that `accepts` takes, if there is one.
  /// It is given the name, and how far the header lies beyond the place that failed.
  bool skip_to(const std::function<bool(std::string_view name, std::uint64_t gap)>& accepts);

 private:
  struct Header;

  std::optional<Header> header_at(std::uint64_t offset) const;
  /// Takes the sizes and the CRC from the data descriptor at `offset`, if it is the record's.
  bool read_descriptor(std::uint64_t offset, Header& header) const;
  /// Whether `accepts` takes the offset of one of the places, from `offset` on, that hold `mark`.
  bool search(std::uint32_t mark, std::uint64_t offset,
              const std::function<bool(std::uint64_t)>& accepts) const;

  const Source& file_;
  std::uint64_t position_ = 0;
  std::deque<std::string> names_;
};

}  // namespace ckpt::zip
