#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace ckpt::cli {

using Json = nlohmann::ordered_json;

/// NaN is null and the infinities are the strings `inf` and `-inf`, since JSON has no such numbers.
Json json_number(double value);

void print_json(const Json& document);

/// Prints an array an element a line, so that a long one is never held whole.
class JsonArray {
 public:
  void add(const Json& element);
  void close();

 private:
  bool is_open_ = false;
};

}  // namespace ckpt::cli
