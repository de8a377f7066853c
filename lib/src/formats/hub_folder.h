#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ckpt/checkpoint.h"

/// The conventions of a Hugging Face model folder.
namespace ckpt::hub {

/// Whether `file` is in `folder` once links are followed, or in the blobs of the cache that the
/// folder is a snapshot in.
bool stays_within(const std::filesystem::path& folder, const std::filesystem::path& file);

/// One spelling for `a`, `./a` and `.//a`, so that no file is read for each of many.
std::string plain_name(const std::string& name);

/// The file that an index in `folder` names. Throws if it is missing or the name leads outside.
std::filesystem::path member(const std::filesystem::path& folder, const std::string& name);

/// `model` for `model-00001-of-00002.safetensors`, `model.safetensors.index.json` and
/// `pytorch_model.bin`. Empty for a name that loaders do not look for.
std::string weights_stem(const std::string& name);

/// The configuration and tokenizer files beside a checkpoint that is, or is in, a model folder.
std::map<std::string, SourcePtr> companions_of(const Origin& origin);

/// `from_pretrained` loads in the dtype that `config.json` names. This is that one of `companions`
/// with the dtype that the weights now have, or null if it needs no change.
SourcePtr updated_config(const Checkpoint& checkpoint,
                         const std::map<std::string, SourcePtr>& companions);

}  // namespace ckpt::hub
