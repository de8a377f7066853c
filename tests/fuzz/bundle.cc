#include "bundle.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/bytes.h"
#include "formats/zip_layout.h"
#include "io/crc.h"

namespace ckpt::fuzz {

std::vector<Member> members_of(std::string_view input) {
  constexpr std::string_view kMark = "@@@@";
  std::vector<Member> members;
  while (input.starts_with(kMark)) {
    input.remove_prefix(kMark.size());
    std::string_view member = input.substr(0, input.find(kMark));
    input.remove_prefix(member.size());
    if (member.ends_with('\n')) member.remove_suffix(1);
    const std::string_view name = member.substr(0, member.find('\n'));
    members.push_back({std::string(name), member.substr(std::min(name.size() + 1, member.size()))});
  }
  return members;
}

std::string zip_of(const std::vector<Member>& members) {
  std::string file;
  std::string directory;
  for (const Member& member : members) {
    const std::string name = "archive/" + member.name;
    const auto size = static_cast<std::uint32_t>(member.bytes.size());
    const zip::RecordFields fields{.crc = crc32_of(bytes_of(member.bytes)),
                                   .packed_size = size,
                                   .size = size,
                                   .name_size = static_cast<std::uint16_t>(name.size())};
    append(directory, zip::CentralHeader{.record = fields,
                                         .header_offset = static_cast<std::uint32_t>(file.size())});
    directory += name;
    append(file, zip::LocalHeader{.record = fields});
    file.append(name).append(member.bytes);
  }
  append(directory, zip::End{.records = static_cast<std::uint16_t>(members.size()),
                             .directory_size = static_cast<std::uint32_t>(directory.size()),
                             .directory_offset = static_cast<std::uint32_t>(file.size())});
  return file + directory;
}

std::string tar_of(const std::vector<Member>& members) {
  constexpr std::size_t kBlock = 512;
  std::string file;
  for (const Member& member : members) {
    std::string header = member.name.substr(0, 100);
    header.resize(124);
    header += fmt::format("{:011o}", member.bytes.size());
    header.resize(257);
    header += "ustar";
    header.resize(kBlock);
    file.append(header).append(member.bytes);
    file.resize((file.size() + kBlock - 1) / kBlock * kBlock);
  }
  return file;
}

}  // namespace ckpt::fuzz
