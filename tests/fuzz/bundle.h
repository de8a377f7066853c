#pragma once

#include <string>
#include <string_view>
#include <vector>

/// The members of an archive without its sizes, offsets and checksums, which almost no mutation
/// would survive. Each is a line `@@@@NAME`, its bytes and a newline.
namespace ckpt::fuzz {

struct Member {
  std::string name;
  std::string_view bytes;
};

/// Empty unless `input` is a bundle.
std::vector<Member> members_of(std::string_view input);

std::string zip_of(const std::vector<Member>& members);
std::string tar_of(const std::vector<Member>& members);

}  // namespace ckpt::fuzz
