#include "formats/pack/chunk_cache.h"

#include <cstdint>
#include <list>
#include <map>
#include <mutex>

namespace ckpt::ckz::cache {
namespace {

constexpr std::size_t kCapacity = 6 << 20;
/// What keeping an entry costs beyond its bytes.
constexpr std::size_t kEntryOverhead = 256;

using Key = std::pair<std::uintptr_t, std::size_t>;

Key key_of(const void* owner, std::size_t chunk) {
  return {reinterpret_cast<std::uintptr_t>(owner), chunk};
}

struct Cache {
  using Order = std::list<std::pair<Key, Entry>>;
  using Places = std::map<Key, Order::iterator>;

  Places::iterator erase(Places::iterator place) {
    bytes -= place->second->second->size() + kEntryOverhead;
    newest_first.erase(place->second);
    return places.erase(place);
  }

  std::mutex mutex;
  Order newest_first;
  Places places;
  std::size_t bytes = 0;
};

/// Never destroyed, since a caller's static checkpoint may outlive our statics.
Cache& the_cache() {
  static auto* const cache = new Cache;
  return *cache;
}

}  // namespace

Entry find(const void* owner, std::size_t chunk) {
  Cache& cache = the_cache();
  const std::lock_guard lock(cache.mutex);
  const auto found = cache.places.find(key_of(owner, chunk));
  if (found == cache.places.end()) return nullptr;
  cache.newest_first.splice(cache.newest_first.begin(), cache.newest_first, found->second);
  return found->second->second;
}

bool add(const void* owner, std::size_t chunk, Entry bytes) {
  Cache& cache = the_cache();
  const Key key = key_of(owner, chunk);
  const std::lock_guard lock(cache.mutex);
  if (cache.places.contains(key)) return false;
  cache.bytes += bytes->size() + kEntryOverhead;
  cache.places[key] = cache.newest_first.emplace(cache.newest_first.begin(), key, std::move(bytes));
  while (cache.bytes > kCapacity) cache.erase(cache.places.find(cache.newest_first.back().first));
  return true;
}

void forget(const void* owner) {
  Cache& cache = the_cache();
  const Key first = key_of(owner, 0);
  const std::lock_guard lock(cache.mutex);
  auto place = cache.places.lower_bound(first);
  while (place != cache.places.end() && place->first.first == first.first) {
    place = cache.erase(place);
  }
}

}  // namespace ckpt::ckz::cache
