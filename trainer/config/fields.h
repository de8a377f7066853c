#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <string_view>

#include "ckpt/text.h"
#include "config/config.h"
#include "config/document.h"
#include "core/fail.h"

/// Settings are described once, as calls of `field(key, member, rule)`, to a reader or a writer.
namespace ckpt::train {

struct Rule {
  double least = 0;
  double most = std::numeric_limits<std::int32_t>::max();
  std::vector<std::string_view> choices;
  /// The lengths that a list may have, if not any.
  std::vector<std::size_t> lengths;
  bool is_required = false;
  /// False if a run may be resumed under another value.
  bool shapes_result = true;
};

class FieldReader {
 public:
  FieldReader(Document& document, std::string file) : document_(document), file_(std::move(file)) {}

  template <typename T>
  void operator()(const std::string& key, T& member, const Rule& rule = {}) {
    known_.push_back(key);
    if (!read(key, member, rule) && rule.is_required) missing_.push_back(key);
  }

  /// Sizes a list of mappings, whose members are then described one by one.
  template <typename T>
  void list(const std::string& key, std::vector<T>& items) {
    known_.push_back(key);
    while (document_.has(fmt::format("{}.{}", key, items.size()))) items.emplace_back();
    if (const auto leaf = document_.take(key)) reject(*leaf, key, "a list of mappings");
  }

  /// Replaces a member's default, for the calls that follow.
  template <typename T>
  static void preset(T& member, T value) {
    member = std::move(value);
  }

  /// Throws for a key that is unknown or missing.
  void finish() const;

 private:
  [[noreturn]] void reject_key(const std::string& key, const std::string& origin) const;
  [[noreturn]] static void reject(const Document::Leaf& leaf, const std::string& key,
                                  std::string_view wanted) {
    fail(Fault::usage, "{}: {} must be {}, not {}", leaf.origin, key, wanted, leaf.text);
  }

  template <typename T>
  bool read(const std::string& key, std::optional<T>& member, const Rule& rule) {
    T value{};
    if (read(key, value, rule)) member = value;
    return member.has_value();
  }

  /// One value stands for a list of it.
  template <typename T>
  bool read(const std::string& key, std::vector<T>& member, const Rule& rule) {
    std::vector<T> items;
    T item{};
    if (read(key, item, rule)) items.push_back(item);
    while (read(fmt::format("{}.{}", key, items.size()), item, rule)) items.push_back(item);
    if (items.empty()) return false;
    if (!rule.lengths.empty() && std::ranges::count(rule.lengths, items.size()) == 0) {
      fail(Fault::usage, "{}: {} must have {} values, not {}", file_, key,
           fmt::join(rule.lengths, " or "), items.size());
    }
    member = std::move(items);
    return true;
  }

  template <typename T>
  bool read(const std::string& key, T& member, const Rule& rule) {
    const std::optional<Document::Leaf> leaf = document_.take(key);
    if (leaf) convert(*leaf, key, member, rule);
    return leaf.has_value();
  }

  static void convert(const Document::Leaf& leaf, const std::string& key, bool& member,
                      const Rule&);
  static void convert(const Document::Leaf& leaf, const std::string& key, double& member,
                      const Rule& rule);
  static void convert(const Document::Leaf& leaf, const std::string& key, std::int64_t& member,
                      const Rule& rule);
  static void convert(const Document::Leaf& leaf, const std::string& key, std::string& member,
                      const Rule& rule);
  static void convert(const Document::Leaf& leaf, const std::string& key,
                      std::filesystem::path& member, const Rule&);

  Document& document_;
  std::string file_;
  std::vector<std::string> known_;
  std::vector<std::string> missing_;
};

class FieldWriter {
 public:
  using Json = nlohmann::ordered_json;

  template <typename T>
  void operator()(const std::string& key, const T& member, const Rule& rule = {}) {
    std::string pointer = "/" + key;
    std::ranges::replace(pointer, '.', '/');
    const Json& value = document[Json::json_pointer(pointer)] = json_of(member);
    if (rule.shapes_result && !std::is_same_v<T, std::filesystem::path>) {
      identity[key] = text_of(value, -1);
    }
  }

  template <typename T>
  void list(const std::string& key, const std::vector<T>& items) {
    identity[key] = counted(items.size(), "item");
  }

  template <typename T>
  static void preset(const T&, const T&) {}

  static std::string text_of(const Json& value, int indent) {
    return value.dump(indent, ' ', false, Json::error_handler_t::replace);
  }

  Json document;
  Identity identity;

 private:
  template <typename T>
  static Json json_of(const T& value) {
    return value;
  }
  template <typename T>
  static Json json_of(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
  }
  static Json json_of(const std::filesystem::path& path) {
    return path.empty() ? Json() : Json(std::filesystem::absolute(path).string());
  }
};

}  // namespace ckpt::train
