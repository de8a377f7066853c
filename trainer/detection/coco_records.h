#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string_view>

#include "ckpt/source.h"

namespace ckpt::train {

enum class CocoList { images, categories, annotations };

/// A JSON value as it was written, so that a message can quote it.
struct Field {
  std::string_view text;
  bool is_string = false;

  /// False if it is absent or null.
  bool given() const { return is_string || (!text.empty() && text != "null"); }
};

/// The fields that we use, from an element of any of the lists.
struct CocoRecord {
  CocoList list = CocoList::images;
  /// Its place in the list.
  std::size_t index = 0;
  Field id;
  Field name;
  Field file_name;
  Field width;
  Field height;
  Field image_id;
  Field category_id;
  Field area;
  Field iscrowd;
  std::array<Field, 4> bbox;
  std::size_t bbox_length = 0;
};

/// The list's key in the file.
std::string_view key_of(CocoList list);

/// Visits the records in the file's order. A record's text is valid only during its call.
void for_each_coco_record(const Source& json, const std::function<void(const CocoRecord&)>& visit);

}  // namespace ckpt::train
