#include "ckpt/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/fail.h"

namespace ckpt {
namespace {

struct CodePoint {
  char32_t value = 0;
  /// 0 if the text does not begin with valid UTF-8.
  std::size_t size = 0;
};

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < size) return {};
  char32_t value = lead & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    value = value << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (value < kSmallest.at(size) || value > 0x10FFFF || surrogate) return {};
  return {value, size};
}

bool steers_terminal(char32_t c) {
  return c < 0x20 || (c >= 0x7F && c <= 0x9F) || (c >= 0x2028 && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069);
}

constexpr std::string_view kNamed = "\t\n\r\\";
constexpr std::string_view kNames = "tnr\\";

}  // namespace

void append_printable(std::string& out, std::string_view text) {
  while (true) {
    const auto* odd =
        std::ranges::find_if(text, [](char c) { return c < ' ' || c > '~' || c == '\\'; });
    out.append(text.data(), odd - text.begin());
    text.remove_prefix(odd - text.begin());
    if (text.empty()) return;

    const CodePoint point = first_code_point(text);
    const std::string_view spelled = text.substr(0, std::max<std::size_t>(point.size, 1));
    if (const std::size_t named = kNamed.find(text.front()); named != std::string_view::npos) {
      out += '\\';
      out += kNames[named];
    } else if (point.size == 0 || steers_terminal(point.value)) {
      for (const char byte : spelled) {
        out += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
      }
    } else {
      out += spelled;
    }
    text.remove_prefix(spelled.size());
  }
}

std::string printable(std::string_view text) {
  std::string out;
  append_printable(out, text);
  return out;
}

std::string from_printable(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    unsigned char byte = 0;
    if (rest.size() >= 2 && rest[0] == '\\' && kNames.find(rest[1]) != std::string_view::npos) {
      out += kNamed[kNames.find(rest[1])];
      at += 1;
    } else if (rest.size() >= 4 && rest.starts_with("\\x") &&
               std::from_chars(rest.data() + 2, rest.data() + 4, byte, 16).ptr == rest.data() + 4) {
      out += static_cast<char>(byte);
      at += 3;
    } else {
      out += rest[0];
    }
  }
  return out;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t size = first_code_point(text).size;
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::size_t utf8_mark_size(std::string_view text, std::string_view subject) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(Fault::damaged, "{} is UTF-16; save it as UTF-8", subject);
  }
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? kMark.size() : 0;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::string shell_quoted(std::string_view text) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("._-/:").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\"'\"'") : std::string(1, c);
  return word + "'";
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGTPE";
  while (amount >= 999.95) {
    amount /= 1000;
    prefixes.remove_prefix(1);
  }
  return fmt::format("{:.1f} {}B", amount, prefixes.front());
}

}  // namespace ckpt
