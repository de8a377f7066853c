#include "targets.h"

#include <algorithm>

#include "bundle.h"
#include "ckpt/pack.h"
#include "ckpt/salvage.h"
#include "core/bytes.h"
#include "exercise.h"
#include "formats/pack/header.h"
#include "formats/zip_layout.h"
#include "io/file.h"
#include "program/archive.h"
#include "program/shapes.h"

namespace ckpt::fuzz {
namespace {

namespace fs = std::filesystem;

void run_file(std::string_view input) { exercise(scratch_file("input", input)); }

/// A file, or a bundle for `archive_of` to make one of.
template <auto archive_of>
void run_archive(std::string_view input) {
  const std::vector<Member> members = members_of(input);
  members.empty() ? run_file(input) : run_file(archive_of(members));
}

/// A file whose directory has no CRC but 0 was saved without them, so none is checked.
std::string without_crcs(std::string file) {
  constexpr std::size_t kCrcAt =
      offsetof(zip::CentralHeader, record) + offsetof(zip::RecordFields, crc);
  for (std::size_t at = file.find("PK\1\2");
       at < file.size() && file.size() - at >= sizeof(zip::CentralHeader);
       at = file.find("PK\1\2", at + 1)) {
    store<std::uint32_t>(&file[at + kCrcAt], 0);
  }
  return file;
}

void run_zip(std::string_view input) {
  const std::string path =
      scratch_file("input", input.size() % 2 == 0 ? input : without_crcs(std::string(input)));
  exercise(path);
  std::vector<Remark> remarks;
  Checkpoint rest;
  if (!succeeds([&] { rest = salvage(path, remarks, {.threads = 1}); }) || remarks.empty()) return;
  for_each_data_slot(rest.root(), [](const Value& slot) {
    if (slot.tensor() == nullptr) return;
    for (const Tensor& part : parts(*slot.tensor())) {
      require(succeeds([&] { read_all(part.storage->bytes); }), "what is salvaged is whole");
    }
  });
  exercise(rest);
}

/// A file, or its header with no length before it, a 0 byte and its data.
void run_safetensors(std::string_view input) {
  if (!input.starts_with('{')) return run_file(input);
  const std::string_view header = input.substr(0, input.find('\0'));
  std::string file;
  append_sized(file, header);
  run_file(file.append(input.substr(std::min(header.size() + 1, input.size()))));
}

/// A scratch folder with the files of these folders of the corpus.
std::string folder_with(std::initializer_list<const char*> sources) {
  std::string folder = scratch_path(*sources.begin());
  for (const char* source : sources) {
    fs::copy(fs::path(CKPT_TESTDATA) / "corpus" / source, folder,
             fs::copy_options::recursive | fs::copy_options::skip_existing);
  }
  return folder;
}

void run_shard_index(std::string_view input) {
  static const std::string folder = folder_with({"hf_sharded_bin", "hf_sharded_safetensors"});
  scratch_file("hf_sharded_bin/model.safetensors.index.json", input);
  exercise(folder);
}

void run_distributed(std::string_view input) {
  static const std::string folder = folder_with({"dcp_2ranks"});
  scratch_file("dcp_2ranks/.metadata", input);
  exercise(folder);
}

/// Lets the index, which ends a pack, have any length.
std::string with_index_sizes(std::string pack) {
  constexpr std::size_t kOffsetAt = 40;
  constexpr std::size_t kStoredSizeAt = 48;
  constexpr std::size_t kSizeAt = 56;
  if (pack.size() < kSizeAt + sizeof(std::uint64_t)) return pack;
  const std::uint64_t size = pack.size() - load<std::uint64_t>(&pack[kOffsetAt]);
  if (load<std::uint64_t>(&pack[kStoredSizeAt]) == load<std::uint64_t>(&pack[kSizeAt])) {
    store(&pack[kSizeAt], size);
  }
  store(&pack[kStoredSizeAt], size);
  return pack;
}

/// A pack, or another file, which must come back from a pack unchanged.
void run_pack(std::string_view input) {
  static const bool has_base =
      fs::copy_file(CKPT_TESTDATA "/golden/pack-v1.ckz", scratch_path("pack-v1.ckz"));
  require(has_base, "the golden delta has its base");
  const std::string packed = scratch_path("input.ckz");
  const std::string unpacked = scratch_path("unpacked");
  const auto unpacks = [&] {
    return succeeds([&] { unpack(packed, unpacked, {.replace = true, .run = {.threads = 1}}); });
  };
  if (const std::string path = scratch_file("input", input); !is_pack(path)) {
    if (!succeeds([&] { pack(path, packed, {.replace = true, .run = {.threads = 1}}); })) return;
    return require(unpacks() && read_all(open_file(unpacked)) == input, "a pack loses nothing");
  }
  scratch_file("input.ckz", with_index_sizes(std::string(input)));
  constexpr std::uint64_t kMostBytes = 4 << 20;
  std::uint64_t size = 0;
  succeeds([&] { size = ckz::read_header(*open_file(packed)).size; });
  if (size > kMostBytes) {
    succeeds([&] { open(packed); });
    return;
  }
  unpacks();
  exercise(packed);
}

void run_program(std::string_view input) {
  const std::string path = scratch_file("input", zip_of(members_of(input)));
  succeeds([&] {
    const train::Archive archive = train::read_archive(path);
    for (const std::int64_t batch : {1, 3, 1000}) {
      succeeds([&] { train::check_shapes(archive, train::shapes_for_batch(archive, batch)); });
      train::nearest_batch(archive, batch);
    }
  });
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{
      {"pickle", {run_archive<zip_of>}},
      {"zip", {run_zip}},
      {"legacy", {run_file}},
      {"tar", {run_archive<tar_of>}},
      {"safetensors", {run_safetensors, true}},
      {"shard-index", {run_shard_index, true}},
      {"distributed", {run_distributed}},
      {"pack", {run_pack}},
      {"program", {run_program, true}},
  };
  return all;
}

}  // namespace ckpt::fuzz
