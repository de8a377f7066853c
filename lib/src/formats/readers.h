#pragma once

#include "ckpt/checkpoint.h"

/// One reader for each format. `into` comes with `origin.file` set, and gets the rest. Their errors
/// do not name the file: `open` does that.
namespace ckpt {

void read_torch_zip(const SourcePtr& file, Checkpoint& into);
void read_torch_legacy(const SourcePtr& file, Checkpoint& into);
void read_safetensors(const SourcePtr& file, Checkpoint& into);

/// Whether a file that begins with `head` begins with the legacy format's magic number.
bool is_torch_legacy(std::string_view head);

}  // namespace ckpt
