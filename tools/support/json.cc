#include "support/json.h"

#include <cmath>

#include "support/terminal.h"

namespace ckpt::cli {
namespace {

/// ASCII only, so that no key can steer a terminal.
std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace

Json json_number(double value) {
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

void print_json(const Json& document) { print_output(text_of(document, 2) + '\n'); }

void JsonArray::add(const Json& element) {
  print_output(is_open_ ? ",\n" : "[\n");
  print_output(text_of(element, -1));
  is_open_ = true;
}

void JsonArray::close() { print_output(is_open_ ? "\n]\n" : "[]\n"); }

}  // namespace ckpt::cli
