#include "config/fields.h"

#include <charconv>
#include <cmath>
#include <numeric>

namespace ckpt::train {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, diagonal + 1, row[j] + 1});
    }
  }
  return row.back();
}

std::optional<double> number_in(std::string text, const Rule& rule) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  const bool is_number = result.ec == std::errc() && result.ptr == end;
  return is_number && value >= rule.least && value <= rule.most ? std::optional(value)
                                                                : std::nullopt;
}

std::string range_of(const Rule& rule, const std::string& text) {
  const bool has_top = rule.most != Rule().most || number_in(text, {.most = INFINITY}) > rule.most;
  return has_top ? fmt::format("from {} to {}", rule.least, rule.most)
                 : fmt::format("of {} or more", rule.least);
}

}  // namespace

void FieldReader::reject_key(const std::string& key, const std::string& origin) const {
  const std::string section = key.substr(0, key.find('.') + 1);
  std::vector<std::string> siblings;
  for (const std::string& known : known_) {
    if (key.starts_with(known + ".") && key.find('.', known.size() + 1) == std::string::npos) {
      fail(Fault::usage, "{}: {} does not take such a list or mapping", origin, known);
    }
    if (!section.empty() && known.starts_with(section)) {
      siblings.push_back(known.substr(section.size()));
    }
  }
  const std::string_view start = std::string_view(key).substr(0, 100);
  const std::string& nearest = *std::ranges::min_element(
      known_, {}, [&](const std::string& known) { return edit_distance(known, start); });
  std::vector<std::string> hints;
  if (edit_distance(nearest, start) <= 3) hints.push_back("did you mean " + nearest + "?");
  if (!siblings.empty()) {
    hints.push_back(fmt::format("the keys that apply there are {}", fmt::join(siblings, ", ")));
  }
  throw Error(Fault::usage, fmt::format("{}: unknown key {}", origin, key), hints);
}

void FieldReader::finish() const {
  for (const auto& [key, leaf] : document_.rest()) {
    // Which keys there are depends on the task.
    if (std::ranges::count(missing_, "task") > 0) break;
    const auto is_inside = [prefix = key + "."](const std::string& known) {
      return known.starts_with(prefix);
    };
    if (std::ranges::none_of(known_, is_inside)) reject_key(key, leaf.origin);
    if (!leaf.text.empty()) reject(leaf, key, "a mapping");
  }
  if (!missing_.empty()) fail(Fault::usage, "{}: it lacks {}", file_, fmt::join(missing_, ", "));
}

void FieldReader::convert(const Document::Leaf& leaf, const std::string& key, bool& member,
                          const Rule&) {
  const std::string text = lower_case(leaf.text);
  member = text == "true" || text == "yes" || text == "on";
  if (!member && text != "false" && text != "no" && text != "off") {
    reject(leaf, key, "true or false");
  }
}

void FieldReader::convert(const Document::Leaf& leaf, const std::string& key, double& member,
                          const Rule& rule) {
  const std::optional<double> value = number_in(leaf.text, rule);
  if (!value) reject(leaf, key, "a number " + range_of(rule, leaf.text));
  member = *value;
}

void FieldReader::convert(const Document::Leaf& leaf, const std::string& key, std::int64_t& member,
                          const Rule& rule) {
  const std::optional<double> value = number_in(leaf.text, rule);
  if (!value || *value != std::floor(*value)) {
    reject(leaf, key, "a whole number " + range_of(rule, leaf.text));
  }
  member = static_cast<std::int64_t>(*value);
}

void FieldReader::convert(const Document::Leaf& leaf, const std::string& key, std::string& member,
                          const Rule& rule) {
  member = rule.choices.empty() ? leaf.text : lower_case(leaf.text);
  if (!rule.choices.empty() && std::ranges::count(rule.choices, member) == 0) {
    reject(leaf, key, fmt::format("one of {}", fmt::join(rule.choices, ", ")));
  }
}

void FieldReader::convert(const Document::Leaf& leaf, const std::string&,
                          std::filesystem::path& member, const Rule&) {
  const char* home = std::getenv("HOME");
  member = leaf.text.starts_with("~/") && home != nullptr
               ? std::filesystem::path(home + leaf.text.substr(1))
               : leaf.folder / leaf.text;
}

}  // namespace ckpt::train
