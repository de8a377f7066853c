#pragma once

#include <cstdint>

/// The fixed parts of a zip file, from PKWARE's APPNOTE, sections 4.3 and 4.5.
namespace ckpt::zip {

constexpr std::uint16_t kStored = 0;
constexpr std::uint16_t kDeflated = 8;
constexpr std::uint16_t kEncryptedFlag = 0x0001;
/// The CRC and the sizes follow the payload.
constexpr std::uint16_t kDescriptorFlag = 0x0008;
constexpr std::uint16_t kUtf8Flag = 0x0800;
constexpr std::uint16_t kZip64Tag = 0x0001;
constexpr std::uint16_t kZip64Version = 45;
/// In a 32-bit field: the value is in the zip64 extra field.
constexpr std::uint32_t kOverflow = 0xFFFFFFFF;

/// What the local and the central header of a record both say.
struct [[gnu::packed]] RecordFields {
  std::uint16_t version_needed = kZip64Version;
  std::uint16_t flags = kUtf8Flag;
  std::uint16_t method = kStored;
  std::uint16_t time = 0;
  /// 1 January 1980.
  std::uint16_t date = 0x21;
  std::uint32_t crc = 0;
  std::uint32_t packed_size = 0;
  std::uint32_t size = 0;
  std::uint16_t name_size = 0;
  std::uint16_t extra_size = 0;
};

struct [[gnu::packed]] LocalHeader {
  static constexpr std::uint32_t kSignature = 0x04034B50;
  std::uint32_t signature = kSignature;
  RecordFields record;
};

/// The packed size and the size follow, in 64 bits each if the local header has a zip64 field.
struct [[gnu::packed]] DataDescriptor {
  static constexpr std::uint32_t kSignature = 0x08074B50;
  std::uint32_t signature = kSignature;
  std::uint32_t crc = 0;
};

struct [[gnu::packed]] CentralHeader {
  static constexpr std::uint32_t kSignature = 0x02014B50;
  std::uint32_t signature = kSignature;
  std::uint16_t version_made_by = kZip64Version;
  RecordFields record;
  std::uint16_t comment_size = 0;
  std::uint16_t disk = 0;
  std::uint16_t internal_attributes = 0;
  std::uint32_t external_attributes = 0;
  std::uint32_t header_offset = 0;
};

struct [[gnu::packed]] ExtraHeader {
  std::uint16_t tag = 0;
  std::uint16_t size = 0;
};

struct [[gnu::packed]] End64 {
  static constexpr std::uint32_t kSignature = 0x06064B50;
  std::uint32_t signature = kSignature;
  std::uint64_t size_of_rest = 44;
  std::uint16_t version_made_by = kZip64Version;
  std::uint16_t version_needed = kZip64Version;
  std::uint32_t disk = 0;
  std::uint32_t directory_disk = 0;
  std::uint64_t records_on_disk = 0;
  std::uint64_t records = 0;
  std::uint64_t directory_size = 0;
  std::uint64_t directory_offset = 0;
};

struct [[gnu::packed]] End64Locator {
  static constexpr std::uint32_t kSignature = 0x07064B50;
  std::uint32_t signature = kSignature;
  std::uint32_t disk = 0;
  std::uint64_t end_offset = 0;
  std::uint32_t disks = 1;
};

struct [[gnu::packed]] End {
  static constexpr std::uint32_t kSignature = 0x06054B50;
  std::uint32_t signature = kSignature;
  std::uint16_t disk = 0;
  std::uint16_t directory_disk = 0;
  std::uint16_t records_on_disk = 0;
  std::uint16_t records = 0;
  std::uint32_t directory_size = 0;
  std::uint32_t directory_offset = 0;
  std::uint16_t comment_size = 0;
};

}  // namespace ckpt::zip
