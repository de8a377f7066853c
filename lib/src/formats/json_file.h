#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "ckpt/limits.h"
#include "ckpt/tensor.h"
#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt {

/// Copying or printing a deep tree recurses.
inline void check_nesting(std::string_view text, std::string_view what) {
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') in_string = !in_string;
    if (!in_string && (c == ']' || c == '}') && depth > 0) --depth;
    if (!in_string && (c == '[' || c == '{') && ++depth > limits::kNesting) {
      fail(Fault::unsupported, "{} is nested more than {} deep", what, limits::kNesting);
    }
  }
}

/// The library's own conversion would cut off a fraction, and overflow.
inline std::int64_t integer_in(const nlohmann::json& json) {
  if (!json.is_number_integer() || (json.is_number_unsigned() && json.get<std::int64_t>() < 0)) {
    fail(Fault::damaged, "its JSON has {} where a 64-bit integer should be",
         json.is_number() ? json.dump() : json.type_name());
  }
  return json.get<std::int64_t>();
}

/// Parses `source` and gives it to `use`. Bad syntax, and a value of the wrong kind that `use` asks
/// for, are reported as damage to `what`.
template <typename Json = nlohmann::json, typename Use>
auto with_json(const SourcePtr& source, std::string_view what, Use use) {
  if (source->size() > limits::kJsonBytes) {
    fail(Fault::unsupported, "{} has {} bytes; the limit is {}", what, source->size(),
         limits::kJsonBytes);
  }
  try {
    std::string text = read_all(source);
    text.erase(0, utf8_mark_size(text, what));
    check_nesting(text, what);
    return use(Json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail(Fault::damaged, "{} is not valid: {}", what, message.substr(message.find("] ") + 2, 300));
  }
}

}  // namespace ckpt
