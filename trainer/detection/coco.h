#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace ckpt::train {

/// COCO's ids are integers, but some converters write strings. "7" is the same id as 7.
struct CocoId {
  std::variant<std::int64_t, std::string> value;
  bool is_quoted = false;

  bool operator==(const CocoId& other) const { return value == other.value; }
  auto operator<=>(const CocoId& other) const { return value <=> other.value; }
};

/// As it was written: `7` or `"0007"`.
std::string as_json(const CocoId& id);

/// In pixels, from the top left corner.
struct Box {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;

  double area() const { return width * height; }
};

struct Annotation {
  /// As in the file: it may be empty, or reach outside the image.
  Box box;
  /// What makes an object small, medium or large; for COCO itself, the area of its mask.
  double area = 0;
  /// Indices into `Coco`.
  std::uint32_t image = 0;
  std::uint32_t category = 0;
  bool crowd = false;
};

struct CocoImage {
  CocoId id;
  std::string file_name;
  /// 0 where the file does not say.
  int width = 0;
  int height = 0;
};

struct Category {
  CocoId id;
  std::string name;
};

/// What box detection needs of a COCO annotation file.
struct Coco {
  /// Both in order of id.
  std::vector<CocoImage> images;
  std::vector<Category> categories;
  /// By image, and then in the file's order.
  std::vector<Annotation> annotations;

  std::span<const Annotation> annotations_of(std::size_t image) const;
};

/// Of items in order of image, returns those of `image`, and leaves in `items` those after them.
template <typename Item>
std::span<const Item> take_image(std::span<const Item>& items, std::uint32_t image) {
  std::size_t first = 0;
  while (first < items.size() && items[first].image < image) ++first;
  std::size_t end = first;
  while (end < items.size() && items[end].image == image) ++end;
  return std::exchange(items, items.subspan(end)).subspan(first, end - first);
}

/// Reads the file as a stream. A record that cannot be used is an error that gives its id.
Coco read_coco(const std::string& path);

}  // namespace ckpt::train
