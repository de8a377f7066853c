#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"

namespace ckpt {

/// Something that a job did, or found, and that its user should know.
struct Remark {
  std::string kind;
  std::string subject;
  std::string detail;
};

/// A floating dtype by PyTorch's name or a usual short one, such as `bf16`. Throws for any other.
DType floating_dtype(const std::string& name);

/// `5GB`, `500MiB` or a number of bytes. Throws for anything else.
std::uint64_t parse_size(const std::string& text);

/// Casts the floating tensors of every weight set. Returns how many there are.
std::size_t cast_weights(Checkpoint& checkpoint, DType dtype, std::vector<Remark>& remarks);

/// Replaces what `torch.load(weights_only=True)` refuses by plain data, or drops it.
void make_weights_only(Checkpoint& checkpoint, std::vector<Remark>& remarks);

/// Reduces `checkpoint` to what a file of `format` can hold. Returns the paths that are left out.
std::vector<std::string> fit_format(Checkpoint& checkpoint, Format format,
                                    const RunOptions& run = {});

struct ConvertOptions {
  std::optional<DType> cast;
  /// With it, the output is a Hugging Face directory.
  std::optional<std::uint64_t> shard_bytes;
  bool weights_only = false;
  bool replace = false;
  RunOptions run;
};

/// Writes `checkpoint`, which it changes on the way, to `output`.
std::vector<Remark> convert(Checkpoint& checkpoint, const std::filesystem::path& output,
                            const ConvertOptions& options = {});

}  // namespace ckpt
