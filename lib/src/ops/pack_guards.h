#pragma once

#include <filesystem>

#include "formats/pack/bases.h"

/// What keeps `pack` from leaving a delta without its base.
namespace ckpt {

/// Whether a delta that recorded `name` would find `base`.
bool is_found_from(const std::filesystem::path& delta, const std::string& name,
                   const std::filesystem::path& base);

/// Throws unless a delta of `input` at `output` may rest on `base`.
void check_base(const ckz::Chain& base, const std::filesystem::path& input,
                const std::filesystem::path& output, bool removes_input);

/// Refuses to replace a pack by one of other content, or by a delta, while a delta beside it rests
/// on it.
void check_no_delta_needs(const std::filesystem::path& output, const ckz::Header& replacement);

/// Refuses to remove `input` if a delta beside it needs it and would not find `output`.
void check_stays_found(const std::filesystem::path& input, const std::filesystem::path& output,
                       const ckz::FileDigest& digest);

/// Refuses to put a delta where one of its own bases would take it for theirs, now or once
/// only their packs are left.
void check_no_cycle(const ckz::Chain& base, const std::filesystem::path& output,
                    const ckz::FileDigest& digest);

}  // namespace ckpt
