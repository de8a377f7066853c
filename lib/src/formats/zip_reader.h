#pragma once

#include <atomic>
#include <memory>
#include <memory_resource>
#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/source.h"
#include "io/crc_ledger.h"

namespace ckpt::zip {

/// What the central directory says of a record.
struct Entry {
  std::string_view name;
  std::uint64_t header_offset = 0;
  std::uint64_t packed_size = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  bool deflated = false;
};

/// The data of the zip64 field among a header's extra fields.
std::optional<std::string_view> zip64_field(std::string_view extra);
/// Takes what overflowed in `entry` from that data. Returns false if it is too short.
bool widen(std::string_view zip64, Entry& entry);
/// Whether its packed bytes can hold its size.
bool has_possible_size(const Entry& entry);

/// Throws for damage that may have left tensors whole, and says how to get them.
[[noreturn]] void fail_salvageable(const std::string& message);

struct Archive;

/// The bytes of a record, inflated if need be and checked against its CRC.
class Record final : public Source {
 public:
  Record(std::shared_ptr<Archive> archive, const Entry& entry);

  /// Names the tensor to blame for damage. Call it before any read.
  void name_tensor(std::string_view path);

  const Entry& entry() const { return entry_; }

  void read(std::uint64_t offset, Buffer out) const override;
  std::span<const SourcePtr> inputs() const override;
  Access access() const override;
  std::optional<std::uint32_t> stated_crc() const override;
  std::vector<Range> unchecked() const override { return ledger_.missing(); }

 private:
  std::uint64_t payload_offset() const;
  [[noreturn]] void fail_damaged(std::string_view cause) const;

  std::shared_ptr<Archive> archive_;
  const Entry& entry_;
  std::string_view tensor_;
  /// 0 until the local header has been read, which listing a file never needs.
  mutable std::atomic<std::uint64_t> payload_offset_ = 0;
  mutable CrcLedger ledger_;
};

/// The directory of a zip file whose records lie under one root folder.
class Reader {
 public:
  /// `name` is for messages.
  Reader(SourcePtr file, std::string name);
  /// With `entries`, which lie within the file, in place of its directory.
  Reader(SourcePtr file, std::string name, const std::vector<Entry>& entries);

  /// False if the writer left every CRC at 0.
  bool has_crc() const;
  /// `name` is relative to the root folder, here and in `take`.
  bool contains(std::string_view name) const { return index_.contains(name); }
  /// Sorted.
  std::vector<std::string_view> names() const;
  /// Null if there is no such record.
  std::shared_ptr<Record> take(std::string_view name);
  /// `take` for a record that is to be parsed. Refuses if those inflate past the limit.
  std::shared_ptr<Record> take_metadata(std::string_view name);
  /// The records that were never taken.
  std::vector<SourcePtr> take_rest();

 private:
  void add(const Entry& entry);

  std::shared_ptr<Archive> archive_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string_view, std::size_t> index_{&memory_};
  std::string_view root_;
  std::vector<bool> taken_;
  std::uint64_t metadata_bytes_ = 0;
  std::uint64_t packed_metadata_bytes_ = 0;
};

}  // namespace ckpt::zip
