#include "formats/zip_reader.h"

#include <algorithm>

#include "ckpt/limits.h"
#include "ckpt/text.h"
#include "core/fail.h"
#include "formats/byte_reader.h"
#include "formats/zip_layout.h"
#include "io/inflater.h"

namespace ckpt::zip {

/// What the records of one file share.
struct Archive {
  Archive(SourcePtr source, std::string file_name)
      : file(std::move(source)), name(std::move(file_name)), inflater(file) {}

  std::string_view keep(std::string_view text) {
    auto* copy = static_cast<char*>(texts.allocate(text.size() + 1, 1));
    return {copy, text.copy(copy, text.size())};
  }

  SourcePtr file;
  std::string name;
  Inflater inflater;
  /// Starts small: a distributed checkpoint has an archive for each chunk.
  std::pmr::monotonic_buffer_resource texts{192};
  std::vector<Entry> entries;
  /// Where the payloads must have ended.
  std::uint64_t directory_offset = 0;
  bool has_crc = false;
};

namespace {

template <typename T>
T peek_at(const Source& file, std::uint64_t offset) {
  T value;
  file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

[[noreturn]] void fail_directory(std::string_view cause) {
  fail_salvageable(fmt::format("damaged zip directory: {}", cause));
}

std::uint64_t find_end_record(const Source& file) {
  for (const std::size_t reach : {sizeof(End), sizeof(End) + UINT16_MAX}) {
    const std::uint64_t start = file.size() - std::min<std::uint64_t>(file.size(), reach);
    const std::string tail = peek(file, start, file.size() - start);
    if (tail.size() < sizeof(End)) break;
    const std::size_t found = tail.rfind("PK\5\6", tail.size() - sizeof(End));
    if (found != std::string::npos) return start + found;
  }
  fail_salvageable(
      fmt::format("cut short: the zip ends after {} bytes, before its central directory (an "
                  "unfinished download or save?)",
                  file.size()));
}

End64 read_end(const Source& file) {
  std::uint64_t offset = find_end_record(file);
  const auto end = peek_at<End>(file, offset);
  End64 wide{.records = end.records,
             .directory_size = end.directory_size,
             .directory_offset = end.directory_offset};
  if (offset >= sizeof(End64Locator) + sizeof(End64)) {
    const auto locator = peek_at<End64Locator>(file, offset - sizeof(End64Locator));
    if (locator.signature == End64Locator::kSignature) {
      if (locator.end_offset > offset - sizeof(End64)) {
        fail_directory("bytes are missing from the middle of the file");
      }
      offset = locator.end_offset;
      wide = peek_at<End64>(file, offset);
      if (wide.signature != End64::kSignature) {
        fail_directory("the zip64 end record is not where it should be");
      }
    }
  }
  if (wide.directory_offset > offset || wide.directory_size > offset - wide.directory_offset ||
      wide.records > wide.directory_size / sizeof(CentralHeader)) {
    fail_directory("it does not fit in the file, which may be cut short");
  }
  if (wide.records == 0) fail_directory("it lists nothing");
  return wide;
}

Entry read_entry(ByteReader& in, Archive& archive) {
  const auto header = in.take<CentralHeader>();
  if (header.signature != CentralHeader::kSignature) fail_directory("an entry has no signature");
  const RecordFields& fields = header.record;
  Entry entry{.name = archive.keep(in.take(fields.name_size)),
              .header_offset = header.header_offset,
              .packed_size = fields.packed_size,
              .size = fields.size,
              .crc = fields.crc,
              .deflated = fields.method == kDeflated};
  const auto wide = zip64_field(in.take(fields.extra_size));
  if (wide && !widen(*wide, entry)) fail_directory("a zip64 field is too short");
  in.skip(header.comment_size);

  if ((fields.flags & kEncryptedFlag) != 0) {
    fail(Fault::unsupported, "the zip record {} is encrypted", entry.name);
  }
  if (fields.method != kStored && !entry.deflated) {
    fail(Fault::unsupported,
         "the zip record {} uses compression method {}; only stored and deflated records are read",
         entry.name, +fields.method);
  }
  const std::uint64_t room = archive.directory_offset;
  if (entry.header_offset > room || entry.packed_size > room - entry.header_offset ||
      !has_possible_size(entry)) {
    fail_directory(fmt::format("the record {} has an impossible size or offset", entry.name));
  }
  return entry;
}

}  // namespace

std::optional<std::string_view> zip64_field(std::string_view extra) {
  while (extra.size() >= sizeof(ExtraHeader)) {
    const auto header = load<ExtraHeader>(extra.data());
    const std::string_view data = extra.substr(sizeof header, header.size);
    if (header.tag == kZip64Tag) return data;
    extra.remove_prefix(sizeof header + data.size());
  }
  return std::nullopt;
}

bool widen(std::string_view zip64, Entry& entry) {
  for (std::uint64_t* field : {&entry.size, &entry.packed_size, &entry.header_offset}) {
    if (*field != kOverflow) continue;
    if (zip64.size() < sizeof *field) return false;
    *field = load<std::uint64_t>(zip64.data());
    zip64.remove_prefix(sizeof *field);
  }
  return true;
}

bool has_possible_size(const Entry& entry) {
  constexpr std::uint64_t kBestDeflateRatio = 1032;
  return entry.deflated ? entry.size / kBestDeflateRatio <= entry.packed_size
                        : entry.size == entry.packed_size;
}

void fail_salvageable(const std::string& message) {
  throw Error(
      Fault::damaged, message,
      {"if torch.save wrote it, ckpt-convert --salvage recovers the tensors that are whole"});
}

Record::Record(std::shared_ptr<Archive> archive, const Entry& entry)
    : Source(entry.size),
      archive_(std::move(archive)),
      entry_(entry),
      ledger_(entry.size, entry.crc) {}

void Record::name_tensor(std::string_view path) {
  // A file that is one tensor is often a part of a larger one, whose reader knows a better name.
  if (tensor_.empty() || tensor_ == ".") tensor_ = archive_->keep(path);
}

void Record::fail_damaged(std::string_view cause) const {
  if (tensor_.empty()) {
    fail(Fault::damaged, "{}: {} in the record {}", archive_->name, cause, entry_.name);
  }
  fail(Fault::damaged, "{}: {} in tensor {}", archive_->name, cause, tensor_);
}

std::uint64_t Record::payload_offset() const {
  std::uint64_t offset = payload_offset_.load(std::memory_order_relaxed);
  if (offset == 0) {
    const auto header = peek_at<LocalHeader>(*archive_->file, entry_.header_offset);
    offset =
        entry_.header_offset + sizeof header + header.record.name_size + header.record.extra_size;
    if (header.signature != LocalHeader::kSignature ||
        offset + entry_.packed_size > archive_->directory_offset) {
      fail_damaged("damaged zip header");
    }
    payload_offset_.store(offset, std::memory_order_relaxed);
  }
  return offset;
}

void Record::read(std::uint64_t offset, Buffer out) const {
  const std::uint64_t start = payload_offset();
  if (!entry_.deflated) {
    archive_->file->read(start + offset, out);
  } else if (!archive_->inflater.read({start, start + entry_.packed_size}, size(), offset, out)) {
    fail_damaged("corrupt compressed data");
  }
  if (archive_->has_crc && !ledger_.note(offset, out)) fail_damaged("CRC mismatch");
}

std::span<const SourcePtr> Record::inputs() const { return {&archive_->file, 1}; }

Access Record::access() const {
  return entry_.deflated ? Access{.sequential = true} : Source::access();
}

std::optional<std::uint32_t> Record::stated_crc() const {
  return archive_->has_crc && size() > 0 ? std::optional(ledger_.expected()) : std::nullopt;
}

Reader::Reader(SourcePtr file, std::string name)
    : archive_(std::make_shared<Archive>(std::move(file), std::move(name))) {
  const End64 end = read_end(*archive_->file);
  archive_->directory_offset = end.directory_offset;
  ByteReader in(*archive_->file, {end.directory_offset, end.directory_offset + end.directory_size},
                "the zip directory");
  // Only the file's size bounds the count, and a file can be sparse or compressed.
  const std::size_t likely = std::min<std::uint64_t>(end.records, 1 << 20);
  archive_->entries.reserve(likely);
  index_.reserve(likely);
  std::uint64_t packed = 0;
  while (archive_->entries.size() < end.records) {
    add(read_entry(in, *archive_));
    packed += archive_->entries.back().packed_size;
    if (packed > end.directory_offset) fail_directory("its records overlap");
  }
}

Reader::Reader(SourcePtr file, std::string name, const std::vector<Entry>& entries)
    : archive_(std::make_shared<Archive>(std::move(file), std::move(name))) {
  archive_->directory_offset = archive_->file->size();
  for (Entry entry : entries) {
    entry.name = archive_->keep(entry.name);
    add(entry);
  }
}

void Reader::add(const Entry& entry) {
  archive_->entries.push_back(entry);
  archive_->has_crc |= entry.crc != 0;
  taken_.push_back(false);
  // macOS adds this folder when it zips, and PyTorch then refuses the file.
  if (entry.name.starts_with("__MACOSX/")) return;
  if (index_.empty()) root_ = entry.name.substr(0, entry.name.find('/') + 1);
  if (entry.name.starts_with(root_) &&
      !index_.emplace(entry.name.substr(root_.size()), archive_->entries.size() - 1).second) {
    fail(Fault::damaged, "damaged zip directory: two records are named {}", entry.name);
  }
}

bool Reader::has_crc() const { return archive_->has_crc; }

std::vector<std::string_view> Reader::names() const {
  std::vector<std::string_view> names;
  for (const auto& [name, number] : index_) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

std::shared_ptr<Record> Reader::take(std::string_view name) {
  const auto found = index_.find(name);
  if (found == index_.end()) return nullptr;
  taken_[found->second] = true;
  return std::make_shared<Record>(archive_, archive_->entries[found->second]);
}

std::shared_ptr<Record> Reader::take_metadata(std::string_view name) {
  std::shared_ptr<Record> record = take(name);
  if (!record) return nullptr;
  metadata_bytes_ += record->size();
  packed_metadata_bytes_ += record->entry().packed_size;
  if (metadata_bytes_ > packed_metadata_bytes_ * limits::kInflationRatio + limits::kInflatedBytes) {
    throw Error(Fault::unsupported,
                fmt::format("the record {} inflates from {} to {}, which is past the limit", name,
                            human_bytes(record->entry().packed_size), human_bytes(record->size())),
                {"if you trust the file, zip it again without compression"});
  }
  return record;
}

std::vector<SourcePtr> Reader::take_rest() {
  std::vector<SourcePtr> rest;
  for (std::size_t i = 0; i < taken_.size(); ++i) {
    if (!taken_[i]) rest.push_back(std::make_shared<Record>(archive_, archive_->entries[i]));
  }
  taken_.assign(taken_.size(), true);
  return rest;
}

}  // namespace ckpt::zip
