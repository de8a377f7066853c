#include <algorithm>

#include "core/bytes.h"
#include "formats/torch_pickler.h"
#include "formats/writers.h"
#include "formats/zip_layout.h"
#include "io/crc.h"

namespace ckpt {
namespace {

/// Not the file's name, so that the same checkpoint gives the same bytes under any name.
constexpr std::string_view kRootFolder = "archive/";
constexpr std::uint64_t kAlignment = 64;
/// "FB", the tag of the padding that PyTorch writes.
constexpr std::uint16_t kPaddingTag = 0x4246;

std::uint32_t saturated(std::uint64_t value) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(value, zip::kOverflow));
}

struct Record {
  std::string name;
  std::uint64_t size = 0;
  std::uint64_t header_offset = 0;

  /// The zip64 field for those of `values` that overflow, if any do.
  static std::string zip64_field(std::initializer_list<std::uint64_t> values) {
    std::string wide;
    for (const std::uint64_t value : values) {
      if (value >= zip::kOverflow) append(wide, value);
    }
    std::string field;
    if (!wide.empty()) {
      append(field, zip::ExtraHeader{zip::kZip64Tag, static_cast<std::uint16_t>(wide.size())});
    }
    return field + wide;
  }

  zip::RecordFields fields(std::uint32_t crc, const std::string& extra) const {
    return {.crc = crc,
            .packed_size = saturated(size),
            .size = saturated(size),
            .name_size = static_cast<std::uint16_t>(kRootFolder.size() + name.size()),
            .extra_size = static_cast<std::uint16_t>(extra.size())};
  }

  std::string local_header(std::uint32_t crc) const {
    std::string extra = zip64_field({size, size});
    const std::uint64_t unpadded = header_offset + sizeof(zip::LocalHeader) + kRootFolder.size() +
                                   name.size() + extra.size() + sizeof(zip::ExtraHeader);
    const auto padding =
        static_cast<std::uint16_t>((kAlignment - unpadded % kAlignment) % kAlignment);
    append(extra, zip::ExtraHeader{kPaddingTag, padding});
    extra.append(padding, 'Z');
    std::string header;
    header.reserve(2 * kAlignment);
    append(header, zip::LocalHeader{.record = fields(crc, extra)});
    header.append(kRootFolder).append(name).append(extra);
    return header;
  }

  void append_central_header(std::string& out, std::uint32_t crc) const {
    const std::string extra = zip64_field({size, size, header_offset});
    append(out, zip::CentralHeader{.record = fields(crc, extra),
                                   .header_offset = saturated(header_offset)});
    out.append(kRootFolder).append(name).append(extra);
  }
};

void append_end(std::string& out, std::uint64_t records, Range directory) {
  append(out, zip::End64{.records_on_disk = records,
                         .records = records,
                         .directory_size = directory.size(),
                         .directory_offset = directory.begin});
  append(out, zip::End64Locator{.end_offset = directory.end});
  const auto few = static_cast<std::uint16_t>(std::min<std::uint64_t>(records, UINT16_MAX));
  append(out, zip::End{.records_on_disk = few,
                       .records = few,
                       .directory_size = saturated(directory.size()),
                       .directory_offset = saturated(directory.begin)});
}

/// There is no `.format_version` record. It would let PyTorch compute offsets without reading them,
/// which silently gives wrong tensors once anyone zips the file again.
class ZipLayout final : public FileLayout {
 public:
  explicit ZipLayout(Value root) {
    needs_crcs = true;
    TorchPickle pickle = pickle_for_torch(root);
    content = {memory_source(std::move(pickle.bytes))};
    add("data.pkl", content.front());
    add("byteorder", memory_source("little"));
    for (std::size_t key = 0; key < pickle.storages.size(); ++key) {
      content.push_back(pickle.storages[key]);
      add("data/" + std::to_string(key), content.back());
    }
    add("version", memory_source("3\n"));
  }

  std::string header(std::size_t payload, std::uint32_t crc) const override {
    return records_[payload].local_header(crc);
  }

  void finish(const OutputFile& file, const std::vector<std::uint32_t>& crcs,
              const std::string& recipe) const override {
    const Record recipe_record{std::string(kRecipeRecord), recipe.size(), end_};
    const std::uint32_t recipe_crc = crc32_of(bytes_of(recipe));
    std::string tail = recipe.empty() ? "" : recipe_record.local_header(recipe_crc) + recipe;
    const std::uint64_t directory_offset = end_ + tail.size();
    for (std::size_t i = 0; i < records_.size(); ++i) {
      records_[i].append_central_header(tail, crcs[i]);
    }
    if (!recipe.empty()) recipe_record.append_central_header(tail, recipe_crc);
    append_end(tail, records_.size() + (recipe.empty() ? 0 : 1),
               {directory_offset, end_ + tail.size()});
    file.write(end_, bytes_of(tail));
  }

 private:
  void add(std::string name, const SourcePtr& bytes) {
    records_.push_back({std::move(name), bytes->size(), end_});
    payloads.push_back({bytes, end_ + records_.back().local_header(0).size()});
    end_ = payloads.back().offset + bytes->size();
  }

  std::vector<Record> records_;
  std::uint64_t end_ = 0;
};

}  // namespace

std::unique_ptr<FileLayout> lay_out_torch_zip(const Checkpoint& checkpoint) {
  return std::make_unique<ZipLayout>(checkpoint.root());
}

}  // namespace ckpt
