#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ckpt {

/// `text` made safe for one field of a line on a terminal: backslashes, control characters,
/// direction overrides and invalid UTF-8 are escaped.
std::string printable(std::string_view text);
void append_printable(std::string& out, std::string_view text);
/// The inverse of `printable`.
std::string from_printable(std::string_view text);

bool is_utf8(std::string_view text);

/// The length of the byte order mark that a text file begins with, if any. Throws, naming
/// `subject`, if the text is UTF-16.
std::size_t utf8_mark_size(std::string_view text, std::string_view subject);

/// Changes only ASCII letters.
std::string lower_case(std::string text);

/// `text` as one shell word.
std::string shell_quoted(std::string_view text);

/// `1 tensor`, `2 tensors`.
std::string counted(std::uint64_t count, std::string_view noun);
/// `512 B`, `39.2 MB`.
std::string human_bytes(std::uint64_t bytes);

}  // namespace ckpt
