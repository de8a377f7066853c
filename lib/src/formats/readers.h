#pragma once

#include "ckpt/checkpoint.h"

/// One reader for each format. `into` comes with `origin.file` set, and gets the rest. Their errors
/// do not name the file: `open` does that.
namespace ckpt {

/// Tells the format from the content.
void read_file(const SourcePtr& file, Checkpoint& into);

/// Also TorchScript and torch.export archives.
void read_torch_zip(const SourcePtr& file, Checkpoint& into);
/// Only what `torch.save` writes, so that archives cannot nest without end.
void read_saved_file(const SourcePtr& file, Checkpoint& into);
/// What is left of a `torch.save` file. Reading a storage that it lacks is damage.
void read_cut_zip(const SourcePtr& file, Checkpoint& into);
void read_torch_legacy(const SourcePtr& file, Checkpoint& into);
void read_torch_tar(const SourcePtr& file, Checkpoint& into);
void read_plain_pickle(const SourcePtr& file, Checkpoint& into);
void read_safetensors(const SourcePtr& file, Checkpoint& into);

/// A Hugging Face directory or a distributed checkpoint.
void read_directory(const std::filesystem::path& directory, Checkpoint& into);
void read_shards(const std::filesystem::path& index, Checkpoint& into);
void read_distributed(const std::filesystem::path& directory, Checkpoint& into);

using Reader = void (*)(const SourcePtr&, Checkpoint&);

/// Reads a checkpoint that is part of `whole`, and adds what it knows of its file to
/// `whole.origin`. `whole` must borrow from the result before it holds any of its values.
Checkpoint read_member(Reader reader, const SourcePtr& file, const std::string& name,
                       Checkpoint& whole);

/// Whether a file that begins with `head` begins with the legacy format's magic number.
bool is_torch_legacy(std::string_view head);

}  // namespace ckpt
