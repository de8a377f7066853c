#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"
#include "io/output_file.h"

namespace ckpt {

/// Under the root folder of a PyTorch zip.
constexpr std::string_view kRecipeRecord = ".ckpt/recipe.json";

/// Where everything goes in an output file. It is settled before any data is read, so that threads
/// can fill the file in any order.
class FileLayout {
 public:
  struct Payload {
    SourcePtr bytes;
    std::uint64_t offset = 0;
  };

  virtual ~FileLayout() = default;

  /// What must stand right before a payload.
  virtual std::string header(std::size_t payload, std::uint32_t crc) const = 0;
  /// Writes the rest. `recipe` is empty, or a digest-for-digest twin of the one it was laid out
  /// for.
  virtual void finish(const OutputFile& file, const std::vector<std::uint32_t>& crcs,
                      const std::string& recipe) const = 0;

  std::vector<Payload> payloads;
  /// What `Origin::content` will hold when the file is opened.
  std::vector<SourcePtr> content;
  bool needs_crcs = false;
};

/// The tensors of a checkpoint. Throws if it has anything that safetensors cannot hold.
std::vector<Entry> safetensors_entries(const Checkpoint& checkpoint);

std::unique_ptr<FileLayout> lay_out_torch_zip(const Checkpoint& checkpoint);
std::unique_ptr<FileLayout> lay_out_safetensors(const Checkpoint& checkpoint,
                                                const std::string& recipe);

}  // namespace ckpt
