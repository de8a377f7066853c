#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

/// Dotted keys. A prefix is empty or ends in a dot.
namespace ckpt::keys {

inline std::string_view last_segment(std::string_view key) {
  if (key.ends_with('.')) key.remove_suffix(1);
  return key.substr(key.rfind('.') + 1);
}

inline std::size_t depth(std::string_view prefix) { return std::ranges::count(prefix, '.'); }

/// Calls `visit(prefix, rest)` for each way to cut `key` after a dot, the empty prefix first.
template <typename Visit>
void for_each_cut(std::string_view key, Visit&& visit) {
  std::size_t cut = 0;
  do {
    visit(key.substr(0, cut), key.substr(cut));
    cut = key.find('.', cut) + 1;
  } while (cut != 0);
}

/// The longest prefix that both begin with.
inline std::string_view common_prefix(std::string_view a, std::string_view b) {
  const std::string_view same = a.substr(0, std::ranges::mismatch(a, b).in1 - a.begin());
  return same.substr(0, same.rfind('.') + 1);
}

/// Whether one prefix is the other with more in front.
inline bool nested(std::string_view a, std::string_view b) {
  if (a.size() < b.size()) std::swap(a, b);
  return a.ends_with(b) && (b.empty() || a.size() == b.size() || a[a.size() - b.size() - 1] == '.');
}

/// Whether `name`, as lower-case words with a space on each side, contains one of `stems`.
inline bool has_word(std::string_view name, std::initializer_list<std::string_view> stems) {
  std::string words = " ";
  for (const char c : name) {
    const auto letter = static_cast<unsigned char>(c);
    words += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  }
  words += ' ';
  return std::ranges::any_of(
      stems, [&](std::string_view stem) { return words.find(stem) != std::string::npos; });
}

inline bool names_ema(std::string_view name) { return has_word(name, {" ema "}); }

/// BatchNorm's step counter, which frozen and old models lack and loaders do not need.
inline bool is_batch_counter(std::string_view key) {
  return last_segment(key) == "num_batches_tracked";
}

}  // namespace ckpt::keys
