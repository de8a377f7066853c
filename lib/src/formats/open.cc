#include <algorithm>
#include <array>

#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "formats/byte_reader.h"
#include "formats/pack/reader.h"
#include "formats/readers.h"
#include "io/file.h"
#include "io/parallel.h"

namespace ckpt {
namespace {

using namespace std::string_view_literals;

/// Says what a file that no reader knows really is.
[[noreturn]] void fail_foreign(std::string_view head) {
  if (head.empty()) fail(Fault::damaged, "the file is empty (0 bytes)");
  std::string text(head.substr(head.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  text = lower_case(text);
  constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kImpostors{{
      {"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {"<?xml", "an XML document, probably an error that a download saved"},
      {"<", "an HTML page, probably an error that a download saved"},
      {"{", "JSON text"},
      {"\x1F\x8B", "gzip data; unpack it first"},
      {"\x28\xB5\x2F\xFD", "zstd data; unpack it first"},
      {"\xFD"
       "7zxz",
       "xz data; unpack it first"},
      {"bzh", "bzip2 data; unpack it first"},
      {"7z\xBC\xAF", "a 7-Zip archive; unpack it first"},
      {"gguf", "a GGUF model"},
      {"\x89hdf", "an HDF5 file"},
      {"\x93numpy", "a numpy .npy file"},
      {"\0\0\0\0\0\0\0\0"sv, "zeros at its start, as an unfinished download leaves"},
  }};
  for (const auto& [start, what] : kImpostors) {
    if (text.starts_with(start)) fail(Fault::damaged, "not a checkpoint, but {}", what);
  }
  if (head.size() <= sizeof(std::uint64_t)) {
    fail(Fault::damaged, "cut short: the file has only {} bytes", head.size());
  }
  fail(Fault::damaged, "not a checkpoint: neither a PyTorch file nor safetensors");
}

bool is_plain_pickle(std::string_view head) {
  const bool names_protocol = head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  return names_protocol || head.starts_with("}q") || head.starts_with("]q") ||
         head.starts_with("(dp");
}

std::string head_of(const Source& file) {
  constexpr std::size_t kHeadBytes = 512;
  constexpr std::size_t kMagicBytes = 32;
  std::string head(std::min<std::uint64_t>(file.size(), kHeadBytes), '\0');
  head.resize(read_ahead(file, 0, buffer_of(head), std::min(head.size(), kMagicBytes)));
  return head;
}

/// A header's length can look like any other magic number, but its high bytes are 0.
bool is_safetensors(std::string_view head) {
  return head.size() > 8 && head.substr(5, 4) == "\0\0\0{"sv;
}

void read_path(const std::string& name, Checkpoint& into) {
  if (std::filesystem::is_directory(name)) return read_directory(name, into);
  const std::filesystem::path path(name);
  if (path.filename() == ".metadata" || path.extension() == ".distcp") {
    fail(Fault::usage, "it is a part of a distributed checkpoint; name its directory");
  }
  const SourcePtr file = open_file(name);
  const std::string head = head_of(*file);
  const std::size_t first = head.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (first != std::string::npos && head[first] == '{' && !is_safetensors(head)) {
    return read_shards(name, into);
  }
  read_file(file, into);
}

}  // namespace

void read_file(const SourcePtr& file, Checkpoint& into) {
  const std::string head = head_of(*file);
  if (ckz::has_pack_magic(*file)) return ckz::read_pack(file, into);
  if (is_safetensors(head)) return read_safetensors(file, into);
  if (head.starts_with("PK\3\4")) return read_torch_zip(file, into);
  if (is_torch_legacy(head)) return read_torch_legacy(file, into);
  if (is_plain_pickle(head)) return read_plain_pickle(file, into);
  if (head.size() > 262 && head.substr(257, 5) == "ustar") return read_torch_tar(file, into);
  fail_foreign(head);
}

Checkpoint read_member(Reader reader, const SourcePtr& file, const std::string& name,
                       Checkpoint& whole) {
  Checkpoint member;
  member.origin.file = name;
  naming(name, [&] { reader(file, member); });
  Origin& all = whole.origin;
  all.has_crc |= member.origin.has_crc;
  all.globals.merge(member.origin.globals);
  all.content.insert(all.content.end(), member.origin.content.begin(), member.origin.content.end());
  all.other_records.insert(all.other_records.end(), member.origin.other_records.begin(),
                           member.origin.other_records.end());
  return member;
}

std::pair<std::string, std::string> split_argument(const std::string& argument) {
  std::error_code ignored;
  for (std::size_t end = argument.size(); end != std::string::npos && end > 0;
       end = argument.rfind(':', end - 1)) {
    const std::string name = argument.substr(0, end);
    if (std::filesystem::exists(name, ignored)) {
      return {name, argument.substr(std::min(end + 1, argument.size()))};
    }
  }
  return {argument, ""};
}

Checkpoint open(const std::string& argument) {
  const auto [name, path] = split_argument(argument);
  Checkpoint checkpoint;
  checkpoint.origin.file = name;
  naming(name, [&] { read_path(checkpoint.origin.file, checkpoint); });
  select(checkpoint, path);
  return checkpoint;
}

std::vector<Checkpoint> open_all(const std::vector<std::string>& arguments, const RunOptions& run) {
  std::vector<Checkpoint> checkpoints(arguments.size());
  parallel_for(arguments.size(), thread_count(run),
               [&](std::size_t i, unsigned) { checkpoints[i] = open(arguments[i]); });
  return checkpoints;
}

}  // namespace ckpt
