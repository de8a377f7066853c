#include "formats/zip_scanner.h"

#include <algorithm>

#include "core/bytes.h"
#include "formats/zip_layout.h"

namespace ckpt::zip {

struct Scanner::Header {
  std::string name;
  Entry entry;
  std::uint64_t payload_offset = 0;
  bool has_descriptor = false;
  bool is_zip64 = false;
};

std::optional<Scanner::Header> Scanner::header_at(std::uint64_t offset) const {
  if (offset + sizeof(LocalHeader) > file_.size()) return std::nullopt;
  const auto local = load<LocalHeader>(peek(file_, offset, sizeof(LocalHeader)).data());
  const RecordFields& fields = local.record;
  const std::size_t rest = fields.name_size + fields.extra_size;
  Header header{.entry = {.packed_size = fields.packed_size,
                          .size = fields.size,
                          .crc = fields.crc,
                          .deflated = fields.method == kDeflated},
                .payload_offset = offset + sizeof local + rest,
                .has_descriptor = (fields.flags & kDescriptorFlag) != 0};
  if (local.signature != LocalHeader::kSignature || header.payload_offset > file_.size() ||
      (fields.flags & kEncryptedFlag) != 0 ||
      (fields.method != kStored && !header.entry.deflated)) {
    return std::nullopt;
  }
  const std::string text = peek(file_, offset + sizeof local, rest);
  const auto wide = zip64_field(std::string_view(text).substr(fields.name_size));
  if (wide && !widen(*wide, header.entry)) return std::nullopt;
  header.is_zip64 = wide.has_value();
  header.name = text.substr(0, fields.name_size);
  header.entry.header_offset = offset;
  return header;
}

bool Scanner::read_descriptor(std::uint64_t offset, Header& header) const {
  if (offset + sizeof(DataDescriptor) > file_.size()) return false;
  const std::size_t width = header.is_zip64 ? sizeof(std::uint64_t) : sizeof(std::uint32_t);
  const std::size_t length = sizeof(DataDescriptor) + 2 * width;
  std::string text = peek(file_, offset, std::min<std::uint64_t>(length, file_.size() - offset));
  text.resize(sizeof(DataDescriptor) + 2 * sizeof(std::uint64_t));
  const auto descriptor = load<DataDescriptor>(text.data());
  const auto size_at = [&](std::size_t index) -> std::uint64_t {
    const char* field = &text[sizeof descriptor + index * width];
    return header.is_zip64 ? load<std::uint64_t>(field) : load<std::uint32_t>(field);
  };
  header.entry.crc = descriptor.crc;
  header.entry.packed_size = size_at(0);
  header.entry.size = size_at(1);
  return descriptor.signature == DataDescriptor::kSignature;
}

bool Scanner::search(std::uint32_t mark, std::uint64_t offset,
                     const std::function<bool(std::uint64_t)>& accepts) const {
  constexpr std::uint64_t kMostAtOnce = 256 << 10;
  const std::string_view wanted = text_of(std::as_bytes(std::span(&mark, 1)));
  for (std::uint64_t step = 256; offset + sizeof mark <= file_.size();
       offset += step, step = std::min(2 * step, kMostAtOnce)) {
    const std::string text =
        peek(file_, offset, std::min(step + sizeof mark - 1, file_.size() - offset));
    for (std::size_t at = text.find(wanted); at != std::string::npos;
         at = text.find(wanted, at + 1)) {
      if (accepts(offset + at)) return true;
    }
  }
  return false;
}

std::optional<Entry> Scanner::next(const SizeOf& size_of) {
  std::optional<Header> header = header_at(position_);
  if (!header) return std::nullopt;
  Entry& entry = header->entry;
  const std::uint64_t start = header->payload_offset;
  if (header->has_descriptor) {
    // A known size needs no search, which a payload could mislead, and no more than the CRC.
    if (const auto size = entry.deflated ? std::nullopt : size_of(header->name)) {
      if (!read_descriptor(start + *size, *header)) return std::nullopt;
      entry.packed_size = entry.size = *size;
    } else if (!search(DataDescriptor::kSignature, start, [&](std::uint64_t offset) {
                 return read_descriptor(offset, *header) && entry.packed_size == offset - start;
               })) {
      return std::nullopt;
    }
  }
  if (entry.packed_size > file_.size() - start || !has_possible_size(entry)) return std::nullopt;
  position_ = start + entry.packed_size;
  if (header->has_descriptor) position_ += sizeof(DataDescriptor) + (header->is_zip64 ? 16 : 8);
  entry.name = names_.emplace_back(std::move(header->name));
  return entry;
}

bool Scanner::skip_to(const std::function<bool(std::string_view, std::uint64_t)>& accepts) {
  return search(LocalHeader::kSignature, position_ + 1, [&](std::uint64_t offset) {
    const std::optional<Header> header = header_at(offset);
    if (!header || !accepts(header->name, offset - position_)) return false;
    position_ = offset;
    return true;
  });
}

}  // namespace ckpt::zip
