#include <algorithm>
#include <array>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/readers.h"
#include "io/file.h"
#include "io/parallel.h"

namespace ckpt {
namespace {

using namespace std::string_view_literals;

/// Says what a file that no reader knows really is.
[[noreturn]] void fail_foreign(std::string_view head) {
  if (head.empty()) fail(Fault::damaged, "the file is empty (0 bytes)");
  if (head.size() > 262 && head.substr(257, 5) == "ustar")
    fail(Fault::unsupported, "a tar archive, which cannot be read yet");
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    if (head.size() < 16)
      fail(Fault::damaged, "cut short: the file has only {} bytes", head.size());
    fail(Fault::unsupported, "a plain pickle and not a torch.save file, which cannot be read yet");
  }
  std::string text(head.substr(head.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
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
  if (head.size() <= sizeof(std::uint64_t))
    fail(Fault::damaged, "cut short: the file has only {} bytes", head.size());
  fail(Fault::damaged, "not a checkpoint: neither a PyTorch file nor safetensors");
}

void read_any(const SourcePtr& file, Checkpoint& into) {
  constexpr std::size_t kHeadBytes = 512;
  const std::string head = peek(*file, 0, std::min<std::uint64_t>(file->size(), kHeadBytes));
  // A header's length can look like any other magic number, but its high bytes are 0.
  if (head.size() > 8 && head.substr(5, 4) == "\0\0\0{"sv) return read_safetensors(file, into);
  if (head.starts_with("PK\3\4")) return read_torch_zip(file, into);
  if (is_torch_legacy(head)) return read_torch_legacy(file, into);
  fail_foreign(head);
}

/// Where the file's name ends in `FILE:PATH`: the longest name that exists.
std::size_t end_of_file_name(const std::string& argument) {
  std::error_code ignored;
  for (std::size_t end = argument.size(); end != std::string::npos && end > 0;
       end = argument.rfind(':', end - 1)) {
    if (std::filesystem::exists(argument.substr(0, end), ignored)) return end;
  }
  return argument.size();
}

}  // namespace

Checkpoint open(const std::string& argument) {
  const std::size_t end = end_of_file_name(argument);
  Checkpoint checkpoint;
  const std::string& name = checkpoint.origin.file = argument.substr(0, end);
  naming(name, [&] { read_any(open_file(name), checkpoint); });
  if (end < argument.size()) select(checkpoint, argument.substr(end + 1));
  return checkpoint;
}

std::vector<Checkpoint> open_all(const std::vector<std::string>& arguments, const RunOptions& run) {
  std::vector<Checkpoint> checkpoints(arguments.size());
  parallel_for(arguments.size(), thread_count(run),
               [&](std::size_t i, unsigned) { checkpoints[i] = open(arguments[i]); });
  return checkpoints;
}

}  // namespace ckpt
