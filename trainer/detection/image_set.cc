#include "detection/image_set.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "detection/framing.h"
#include "fingerprint.h"
#include "io/parallel.h"

namespace ckpt::train {
namespace fs = std::filesystem;

ImageSet::ImageSet(std::string file, fs::path folder)
    : file_(std::move(file)), folder_(std::move(folder)), coco_(read_coco(file_)) {
  if (coco_.images.empty()) fail(Fault::usage, "{}: it has no images", file_);
  check_boxes();
  find_images();
}

void ImageSet::find_images() {
  std::vector<char> is_missing(coco_.images.size());
  parallel_for(coco_.images.size(), thread_count({}), [&](std::size_t image, unsigned) {
    std::string& name = coco_.images[image].file_name;
    std::error_code absent;
    if (fs::is_regular_file(folder_ / name, absent)) return;
    std::ranges::replace(name, '\\', '/');  // As tools on Windows write them.
    is_missing[image] = !fs::is_regular_file(folder_ / name, absent);
  });
  const auto first = std::ranges::find(is_missing, true);
  if (first == is_missing.end()) return;
  const CocoImage& image = coco_.images[first - is_missing.begin()];
  std::vector<std::string> hints;
  if (const fs::path bare = folder_ / fs::path(image.file_name).filename();
      fs::is_regular_file(bare)) {
    hints.push_back(
        fmt::format("{} exists, but a file_name is a path from the images folder", bare.string()));
  }
  throw Error(
      Fault::io,
      fmt::format("{}: image {}: there is no file {} (missing: {} of {})", file_, as_json(image.id),
                  (folder_ / image.file_name).string(), std::ranges::count(is_missing, true),
                  counted(coco_.images.size(), "image")),
      hints);
}

std::unique_ptr<ImageFile> ImageSet::open(std::size_t image) const {
  const CocoImage& stated = coco_.images[image];
  const std::string path = folder_ / stated.file_name;
  auto pixels = std::make_unique<ImageFile>(path);
  const auto has_stated_size = [&] {
    return (stated.width == 0 || stated.width == pixels->width()) &&
           (stated.height == 0 || stated.height == pixels->height());
  };
  if (has_stated_size()) return pixels;
  const Region upright = pixels->whole();
  // Some labelling tools show a photo without its EXIF rotation.
  pixels->ignore_orientation();
  if (has_stated_size()) return pixels;
  fail(Fault::damaged, "{}: it is {} by {} pixels, but image {} of {} was annotated at {} by {}",
       path, upright.width, upright.height, as_json(stated.id), file_, stated.width, stated.height);
}

bool ImageSet::is_trained_on(const Annotation& annotation) const {
  const CocoImage& image = coco_.images[annotation.image];
  // An image of no stated size counts as endless.
  const auto side = [](int pixels) { return pixels > 0 ? pixels : HUGE_VAL; };
  return !annotation.crowd &&
         visible_part(annotation.box, {0, 0, side(image.width), side(image.height)});
}

void ImageSet::check_boxes() const {
  const auto is_within_a_pixel = [](const Annotation& annotation) {
    const Box& box = annotation.box;
    return std::max({box.x, box.y, box.width, box.height}) <= 1 && box.area() > 0 && box.area() < 1;
  };
  if (!coco_.annotations.empty() && std::ranges::all_of(coco_.annotations, is_within_a_pixel)) {
    fail(Fault::usage, "{}: every bbox is from 0 to 1, but COCO's are in pixels", file_);
  }
}

std::string ImageSet::summary() const {
  const auto& all = coco_.annotations;
  const std::size_t crowds = std::ranges::count(all, true, &Annotation::crowd);
  const std::size_t empty = std::ranges::count_if(all, [&](const Annotation& annotation) {
    return !annotation.crowd && !is_trained_on(annotation);
  });
  return fmt::format("{} with {}, not counting {} and {} empty or outside the image",
                     counted(coco_.images.size(), "image"),
                     counted(all.size() - crowds - empty, "object"), counted(crowds, "crowd"),
                     empty);
}

std::string ImageSet::digest() const {
  std::string bytes;
  for (const CocoImage& image : coco_.images) append_sized(bytes, image.file_name);
  for (const Annotation& annotation : coco_.annotations) {
    append(bytes, annotation.image);
    append(bytes, labels[annotation.category]);
    append(bytes, annotation.box);
    append(bytes, annotation.crowd);
  }
  return fingerprint(bytes);
}

}  // namespace ckpt::train
