#include "detection/predictions.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>

#include "core/bytes.h"
#include "detection/buckets.h"
#include "io/output_file.h"
#include "io/parallel.h"

namespace ckpt::train {
namespace {

template <typename Item>
std::vector<std::string> ids_as_json(const std::vector<Item>& items) {
  std::vector<std::string> ids;
  ids.reserve(items.size());
  for (const Item& item : items) ids.push_back(as_json(item.id));
  return ids;
}

}  // namespace

std::string to_shard(std::span<const Detection> detections) {
  return std::string(text_of(std::as_bytes(detections)));
}

std::vector<Detection> from_shards(const Coco& coco, std::span<const std::string> shards) {
  std::vector<Detection> detections;
  for (const std::string& shard : shards) {
    const std::size_t first = detections.size();
    detections.resize(first + shard.size() / sizeof(Detection));
    std::ranges::copy(bytes_of(shard),
                      std::as_writable_bytes(std::span(detections).subspan(first)).begin());
  }
  if (std::ranges::is_sorted(detections, {}, &Detection::image)) return detections;
  return Buckets<Detection>(detections, coco.images.size(), &Detection::image).joined();
}

void write_predictions(const std::filesystem::path& path, const Coco& coco,
                       std::span<const Detection> detections, unsigned threads) {
  constexpr std::size_t kPieceLines = 8192;
  const std::vector<std::string> image_ids = ids_as_json(coco.images);
  const std::vector<std::string> category_ids = ids_as_json(coco.categories);
  const auto format_piece = [&](std::size_t first, fmt::memory_buffer& text) {
    text.clear();
    for (std::size_t at = first; at < std::min(first + kPieceLines, detections.size()); ++at) {
      const Detection& detection = detections[at];
      const Box box = detection.box();
      fmt::format_to(fmt::appender(text),
                     FMT_COMPILE("{}\n{{\"image_id\":{},\"category_id\":{},"
                                 "\"bbox\":[{},{},{},{}],\"score\":{}}}"),
                     at == 0 ? "" : ",", image_ids[detection.image],
                     category_ids[detection.category], box.x, box.y, box.width, box.height,
                     detection.score);
    }
  };

  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  OutputFile file(path, true);
  std::uint64_t size = 0;
  const auto append = [&](std::string_view text) {
    file.write(size, bytes_of(text));
    file.start_writeback({size, size + text.size()});
    size += text.size();
  };
  append("[");
  std::vector<fmt::memory_buffer> pieces(threads);
  for (std::size_t first = 0; first < detections.size(); first += threads * kPieceLines) {
    parallel_for(threads, threads, [&](std::size_t piece, unsigned) {
      format_piece(first + piece * kPieceLines, pieces[piece]);
    });
    for (const fmt::memory_buffer& piece : pieces) append({piece.data(), piece.size()});
  }
  append("\n]\n");
  file.commit();
}

}  // namespace ckpt::train
