#include "detection/coco_records.h"

#include <simdjson.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/fail.h"
#include "detection/json_lists.h"

namespace ckpt::train {
namespace {

namespace json = simdjson::ondemand;

constexpr std::array<std::string_view, 3> kListKeys{"images", "categories", "annotations"};

constexpr std::array<std::pair<std::string_view, Field CocoRecord::*>, 9> kFields{{
    {"id", &CocoRecord::id},
    {"name", &CocoRecord::name},
    {"file_name", &CocoRecord::file_name},
    {"width", &CocoRecord::width},
    {"height", &CocoRecord::height},
    {"image_id", &CocoRecord::image_id},
    {"category_id", &CocoRecord::category_id},
    {"area", &CocoRecord::area},
    {"iscrowd", &CocoRecord::iscrowd},
}};

// Numbers stay text, since Python writes NaN and Infinity, at which simdjson would give up before
// the record's id is known.
Field field_of(json::value& value) {
  const std::string_view token = value.raw_json_token();
  if (token.starts_with('"')) return {value.get_string().value(), true};
  return {token.substr(0, token.find_last_not_of(" \t\r\n") + 1)};
}

void read_bbox(json::value& value, CocoRecord& record) {
  record.bbox_length = 0;
  if (!value.raw_json_token().starts_with('[')) return;
  for (json::value number : value.get_array()) {
    if (record.bbox_length < record.bbox.size()) record.bbox[record.bbox_length] = field_of(number);
    ++record.bbox_length;
  }
}

void read_fields(json::object object, CocoRecord& record) {
  for (json::field field : object) {
    const std::string_view key = field.unescaped_key();
    if (key == "bbox") read_bbox(field.value(), record);
    for (const auto& [name, member] : kFields) {
      if (key == name) record.*member = field_of(field.value());
    }
  }
}

}  // namespace

std::string_view key_of(CocoList list) { return kListKeys.at(static_cast<std::size_t>(list)); }

void for_each_coco_record(const Source& json, const std::function<void(const CocoRecord&)>& visit) {
  json::parser parser;
  std::array<std::optional<std::size_t>, kListKeys.size()> lengths;
  split_json_lists(json, [&](std::string_view key, std::string& batch) {
    const std::size_t list = std::ranges::find(kListKeys, key) - kListKeys.begin();
    if (list == kListKeys.size()) return;
    std::size_t& length = lengths[list].emplace(lengths[list].value_or(0));
    batch.reserve(batch.size() + simdjson::SIMDJSON_PADDING);
    try {
      json::document document = parser.iterate(batch.data(), batch.size(), batch.capacity());
      for (json::value element : document.get_array()) {
        CocoRecord record{static_cast<CocoList>(list), length};
        read_fields(element.get_object(), record);
        visit(record);
        ++length;
      }
    } catch (const simdjson::simdjson_error& error) {
      switch (error.error()) {
        case simdjson::UTF8_ERROR:
          fail(Fault::damaged, "the text in \"{}\" is not UTF-8; save the file as UTF-8", key);
        case simdjson::INCORRECT_TYPE:
          fail(Fault::damaged, "{}[{}] is not a JSON object", key, length);
        default:
          fail(Fault::damaged, "not valid JSON, at or after {}[{}]: {}", key, length, error.what());
      }
    }
  });
  for (std::size_t list = 0; list < lengths.size(); ++list) {
    if (!lengths[list]) {
      fail(Fault::damaged, "not a COCO annotation file: it has no list \"{}\"", kListKeys[list]);
    }
  }
}

}  // namespace ckpt::train
