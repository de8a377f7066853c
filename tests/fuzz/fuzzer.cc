// libFuzzer's entry points. `--target=NAME`, which libFuzzer ignores, chooses what they run.

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "targets.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace {

ckpt::fuzz::Target target;

/// A JSON value in `text`, found without parsing: from a colon or a bracket to where it ends.
std::string_view some_value(std::string_view text, std::minstd_rand& random) {
  const std::size_t before = text.find_first_of(":[", random() % text.size());
  if (before == std::string_view::npos) return text.substr(text.size());
  std::size_t end = before + 1;
  bool in_string = false;
  for (int depth = 0; end < text.size(); ++end) {
    const char c = text[end];
    if (c == '"' && text[end - 1] != '\\') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if ((c == ']' || c == '}') ? --depth < 0 : c == ',' && depth == 0) break;
  }
  return text.substr(before + 1, end - before - 1);
}

/// Puts another value in one's place. Changing bytes would seldom leave valid JSON.
std::string with_other_value(std::string_view text, std::minstd_rand& random) {
  constexpr std::array kOddValues{"null", "true",  "0",          "1",
                                  "-1",   "0.5",   "4294967296", "9223372036854775807",
                                  "\"\"", "[]",    "{}",         "18446744073709551615",
                                  "[0]",  "1e300", "[[]]",       "-9223372036854775808"};
  const std::string_view old = some_value(text, random);
  const std::string_view other =
      random() % 2 == 0 ? kOddValues.at(random() % kOddValues.size()) : some_value(text, random);
  return std::string(text).replace(old.data() - text.data(), old.size(), other);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const auto& [name, known] : ckpt::fuzz::targets()) {
    if (std::count(*arguments, *arguments + *count, "--target=" + name) > 0) target = known;
  }
  if (target.run != nullptr) return 0;
  for (const auto& [name, known] : ckpt::fuzz::targets()) std::puts(name.c_str());
  std::exit(0);
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (!target.has_json || size == 0 || random() % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  const std::string changed = with_other_value({reinterpret_cast<char*>(data), size}, random);
  return changed.copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
