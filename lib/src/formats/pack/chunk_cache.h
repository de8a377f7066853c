#pragma once

#include <cstddef>
#include <memory>
#include <string>

/// The chunks that were last decoded for a read of only a part. All packs share it, so that its
/// memory does not grow with their number. Any thread may call these.
namespace ckpt::ckz::cache {

using Entry = std::shared_ptr<const std::string>;

/// Null if it is not there.
Entry find(const void* owner, std::size_t chunk);
/// Returns false if another thread has added it meanwhile.
bool add(const void* owner, std::size_t chunk, Entry bytes);
/// An owner calls this before its address can be used again.
void forget(const void* owner);

}  // namespace ckpt::ckz::cache
