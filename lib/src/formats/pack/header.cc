#include "formats/pack/header.h"

#include "core/fail.h"
#include "formats/byte_reader.h"
#include "formats/pack/limits.h"

namespace ckpt::ckz {
namespace {

/// As in PNG, the second half shows whether line ends were converted.
constexpr std::string_view kMagic =
    "\x89"
    "CKZ\r\n\x1A\n";
constexpr std::uint32_t kVersion = 1;

/// What stands between the version and the base's name.
struct [[gnu::packed]] Fields {
  std::uint32_t base_name_size;
  std::uint64_t size;
  FileDigest digest;
  std::uint64_t index_offset;
  std::uint64_t index_stored_size;
  std::uint64_t index_size;
  std::uint64_t index_checksum;
  std::uint64_t base_size;
  FileDigest base_digest;
  std::uint64_t base_sample;
};

void read_magic_and_version(ByteReader& in) {
  if (in.take(kMagic.size()) != kMagic) {
    fail(Fault::damaged, "the pack's first bytes are altered, as by a transfer in text mode");
  }
  const auto version = in.take<std::uint32_t>();
  if (version == 0) fail(Fault::damaged, "damaged pack header: its version is 0");
  if (version > kVersion) {
    fail(Fault::unsupported, "the pack has version {}, and this ckpt reads up to {}; upgrade ckpt",
         version, kVersion);
  }
}

bool is_bare_name(std::string_view name) {
  return name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

void check_extent(const Header& header, std::uint64_t file_size) {
  if (header.index.begin < header.length() || header.index.end < header.index.begin) {
    fail(Fault::damaged, "damaged pack header: the index has an impossible place");
  }
  if (header.index.end > file_size) {
    fail(Fault::damaged, "cut short: the pack has {} of its {} bytes", file_size, header.index.end);
  }
  if (header.index.end < file_size) {
    fail(Fault::damaged, "{} bytes follow the end of the pack", file_size - header.index.end);
  }
  if (header.index_size > largest_index(file_size)) {
    fail(Fault::unsupported, "the pack's index has {} bytes; the limit for a pack this size is {}",
         header.index_size, largest_index(file_size));
  }
}

}  // namespace

std::uint64_t Header::length() const {
  return kMagic.size() + sizeof kVersion + sizeof(Fields) + (base ? base->name.size() : 0) +
         sizeof(std::uint64_t);
}

bool has_pack_magic(const Source& file) {
  // A safetensors file could begin so only with a header that is far past its limit.
  constexpr std::string_view kStart = kMagic.substr(0, 4);
  return file.size() >= kStart.size() && peek(file, 0, kStart.size()) == kStart;
}

Header read_header(const Source& file) {
  const std::uint64_t longest = Header().length() + kLongestBaseName;
  ByteReader in(file, {0, std::min(file.size(), longest)}, "the pack");
  read_magic_and_version(in);
  const auto fields = in.take<Fields>();
  if (fields.base_name_size > kLongestBaseName) {
    fail(Fault::damaged, "damaged pack header: the name of its base is too long");
  }
  const std::string name(in.take(fields.base_name_size));
  const std::string covered = peek(file, 0, in.position());
  if (!is_intact(bytes_of(covered), in.take<std::uint64_t>())) {
    fail(Fault::damaged, "checksum mismatch in the pack's header");
  }
  Header header{.size = fields.size,
                .digest = fields.digest,
                .index = {fields.index_offset, fields.index_offset + fields.index_stored_size},
                .index_size = fields.index_size,
                .index_checksum = fields.index_checksum};
  if (!name.empty()) {
    if (!is_bare_name(name)) {
      fail(Fault::damaged, "the name of its base leads outside the pack's folder: {}", name);
    }
    header.base = {name, fields.base_size, fields.base_digest, fields.base_sample};
  }
  check_extent(header, file.size());
  check_expansion(header);
  return header;
}

void check_expansion(const Header& header) {
  const std::uint64_t most =
      largest_original(header.index.end, header.base ? header.base->size : 0);
  if (header.size > most) {
    fail(Fault::unsupported, "a pack of {} bytes would hold {}; the limit for its size is {}",
         header.index.end, header.size, most);
  }
}

std::string serialized(const Header& header) {
  const BaseLink base = header.base.value_or(BaseLink());
  std::string out(kMagic);
  append(out, kVersion);
  append(out, Fields{static_cast<std::uint32_t>(base.name.size()), header.size, header.digest,
                     header.index.begin, header.index.size(), header.index_size,
                     header.index_checksum, base.size, base.digest, base.sample});
  out += base.name;
  append(out, checksum(bytes_of(out)));
  return out;
}

}  // namespace ckpt::ckz
