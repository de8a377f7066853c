#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ckpt {

using Bytes = std::span<const std::byte>;
using Buffer = std::span<std::byte>;

struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
};

/// How a source is best read.
struct Access {
  /// Reading out of order is slow, so one thread should read all of it.
  bool sequential = false;
  /// Reads shorter than this are slow.
  std::uint64_t preferred_read = 0;
  /// Working memory that a read needs for each byte that it returns.
  std::uint64_t scratch_per_byte = 0;
};

class Source;
using SourcePtr = std::shared_ptr<const Source>;

/// Bytes that are produced on demand: a file, a zip record, memory, or an expression over other
/// sources. A source keeps its inputs alive, and any number of threads may read it at once.
class Source {
 public:
  explicit Source(std::uint64_t size) : size_(size) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  std::uint64_t size() const { return size_; }

  /// Fills `out` from `offset`; the range must lie within the source. A checksum can only be
  /// judged once all of its bytes are seen, so the bytes are provisional: `read_into` and the
  /// operations complete the checks.
  virtual void read(std::uint64_t offset, Buffer out) const = 0;

  /// The sources that `read` reads.
  virtual std::span<const SourcePtr> inputs() const { return {}; }
  /// By default, what the most demanding input asks for.
  virtual Access access() const;
  /// The CRC-32 that the bytes are checked against, if there is one.
  virtual std::optional<std::uint32_t> stated_crc() const { return std::nullopt; }
  /// What must still be read to finish a check that earlier reads began.
  virtual std::vector<Range> unchecked() const { return {}; }
  /// Throws if the bytes may have changed since the source was made.
  virtual void confirm_unchanged() const {}

 private:
  std::uint64_t size_;
};

SourcePtr memory_source(std::string bytes);
/// `owner` keeps `bytes` alive and unchanged.
SourcePtr memory_source(Bytes bytes, std::shared_ptr<const void> owner);
SourcePtr slice_source(SourcePtr whole, Range range);
SourcePtr joined_source(std::vector<SourcePtr> pieces);

}  // namespace ckpt
