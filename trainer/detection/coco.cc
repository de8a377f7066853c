#include "detection/coco.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/fail.h"
#include "detection/buckets.h"
#include "detection/coco_records.h"
#include "io/file.h"

namespace ckpt::train {
namespace {

template <typename Number>
std::optional<Number> parsed(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

[[noreturn]] void reject(std::string_view name, Field field, std::string_view expected) {
  if (!field.given()) fail(Fault::damaged, "it has no {}", name);
  fail(Fault::damaged, "its {0} should be {1}, not {2}{3}{2}", name, expected,
       field.is_string ? "\"" : "", field.text.substr(0, 60));
}

/// Converters from XML leave numbers in quotes, so those count too.
double number_of(std::string_view name, Field field) {
  const std::optional<double> number = parsed<double>(field.text);
  if (!number || !std::isfinite(*number)) reject(name, field, "a finite number");
  return *number;
}

/// pandas writes 7 as 7.0.
std::optional<std::int64_t> whole_number(Field field) {
  if (const auto integer = parsed<std::int64_t>(field.text)) return integer;
  const std::optional<double> real = parsed<double>(field.text);
  if (!real || !(std::abs(*real) <= 0x1p53) || *real != std::trunc(*real)) return std::nullopt;
  return static_cast<std::int64_t>(*real);
}

CocoId id_of(std::string_view name, Field field) {
  const std::optional<std::int64_t> id = whole_number(field);
  if (field.is_string && (!id || std::to_string(*id) != field.text)) {
    return {std::string(field.text), true};
  }
  if (!id) reject(name, field, "a 64-bit integer or a string");
  return {*id, field.is_string};
}

int pixels_of(std::string_view name, Field field) {
  if (!field.given()) return 0;
  const std::optional<std::int64_t> pixels = whole_number(field);
  if (!pixels || *pixels < 0 || *pixels > std::numeric_limits<int>::max()) {
    reject(name, field, "a number of pixels");
  }
  return static_cast<int>(*pixels);
}

bool flag_of(std::string_view name, Field field) {
  if (!field.given() || field.text == "false") return false;
  if (field.text == "true") return true;
  const std::optional<std::int64_t> flag = whole_number(field);
  if (!flag || (*flag != 0 && *flag != 1)) reject(name, field, "0 or 1");
  return *flag == 1;
}

Box box_of(const CocoRecord& record) {
  if (record.bbox_length != 4) fail(Fault::damaged, "it needs a bbox of [x, y, width, height]");
  const Box box{number_of("bbox's x", record.bbox[0]), number_of("bbox's y", record.bbox[1]),
                number_of("bbox's width", record.bbox[2]),
                number_of("bbox's height", record.bbox[3])};
  if (box.width < 0 || box.height < 0) {
    fail(Fault::damaged, "its bbox has a negative size, {} by {}", box.width, box.height);
  }
  return box;
}

/// `annotation 17`, or `annotations[3]` if it has no id.
std::string name_of(const CocoRecord& record) {
  constexpr std::array kNouns{"image", "category", "annotation"};
  if (!record.id.given()) return fmt::format("{}[{}]", key_of(record.list), record.index);
  return fmt::format("{} {}", kNouns.at(static_cast<std::size_t>(record.list)),
                     record.id.text.substr(0, 100));
}

/// Images or categories by id. The lists may come in any order, so an annotation refers to a
/// numbered slot that the item may fill later.
template <typename Item>
class Catalogue {
 public:
  explicit Catalogue(CocoList list) : list_(list) {}

  void add(Item item) {
    Slot& slot = slot_of(item.id);
    if (slot.item) fail(Fault::damaged, "two of the {} have this id", key_of(list_));
    slot.item = std::move(item);
  }

  std::uint32_t refer(const CocoId& id, const CocoRecord& from) {
    Slot& slot = slot_of(id);
    if (!slot.item && slot.first_user.empty()) slot.first_user = name_of(from);
    return slot.number;
  }

  /// Moves the items out in order of id, and returns the place of each slot's.
  std::vector<std::uint32_t> move_to(std::vector<Item>& items, std::string_view field) {
    std::vector<std::uint32_t> places(slots_.size());
    for (auto& [id, slot] : slots_) {
      if (!slot.item) {
        fail(Fault::damaged, "{}: its {} is {}, but none of the {} has that id", slot.first_user,
             field, as_json(id), key_of(list_));
      }
      places[slot.number] = items.size();
      items.push_back(std::move(*slot.item));
    }
    return places;
  }

 private:
  struct Slot {
    std::uint32_t number = 0;
    std::optional<Item> item;
    std::string first_user;
  };

  Slot& slot_of(const CocoId& id) {
    const auto [entry, is_new] = slots_.try_emplace(id);
    if (is_new) entry->second.number = slots_.size() - 1;
    return entry->second;
  }

  CocoList list_;
  std::map<CocoId, Slot> slots_;
};

class CocoBuilder {
 public:
  void add(const CocoRecord& record) {
    try {
      switch (record.list) {
        case CocoList::images: add_image(record); break;
        case CocoList::categories:
          categories_.add({id_of("id", record.id), std::string(record.name.text)});
          break;
        case CocoList::annotations: add_annotation(record); break;
      }
    } catch (const Error& error) {
      fail(error.fault(), "{}: {}", name_of(record), error.what());
    }
  }

  Coco finish() && {
    const auto image_places = images_.move_to(coco_.images, "image_id");
    const auto category_places = categories_.move_to(coco_.categories, "category_id");
    for (Annotation& annotation : coco_.annotations) {
      annotation.image = image_places[annotation.image];
      annotation.category = category_places[annotation.category];
    }
    coco_.annotations =
        Buckets<Annotation>(coco_.annotations, coco_.images.size(), &Annotation::image).joined();
    return std::move(coco_);
  }

 private:
  void add_image(const CocoRecord& record) {
    if (!record.file_name.is_string) reject("file_name", record.file_name, "a string");
    images_.add({id_of("id", record.id), std::string(record.file_name.text),
                 pixels_of("width", record.width), pixels_of("height", record.height)});
  }

  void add_annotation(const CocoRecord& record) {
    const Box box = box_of(record);
    const double area = record.area.given() ? number_of("area", record.area) : box.area();
    if (area < 0) reject("area", record.area, "0 or more");
    coco_.annotations.push_back(
        {box, area, images_.refer(id_of("image_id", record.image_id), record),
         categories_.refer(id_of("category_id", record.category_id), record),
         flag_of("iscrowd", record.iscrowd)});
  }

  Catalogue<CocoImage> images_{CocoList::images};
  Catalogue<Category> categories_{CocoList::categories};
  Coco coco_;
};

}  // namespace

std::string as_json(const CocoId& id) {
  const auto* number = std::get_if<std::int64_t>(&id.value);
  if (number == nullptr) return nlohmann::json(std::get<std::string>(id.value)).dump();
  return fmt::format("{0}{1}{0}", id.is_quoted ? "\"" : "", *number);
}

std::span<const Annotation> Coco::annotations_of(std::size_t image) const {
  const auto first = std::ranges::lower_bound(annotations, image, {}, &Annotation::image);
  return {first, std::ranges::upper_bound(annotations, image, {}, &Annotation::image)};
}

Coco read_coco(const std::string& path) {
  return naming(path, [&] {
    CocoBuilder builder;
    for_each_coco_record(*open_file(path), [&](const CocoRecord& record) { builder.add(record); });
    return std::move(builder).finish();
  });
}

}  // namespace ckpt::train
