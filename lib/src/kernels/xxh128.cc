#include <xxhash.h>

// Redirects the update call to the widest vectors that the CPU has.
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <cstring>
#include <new>

#include "kernels/hasher.h"

namespace ckpt {
namespace {

class Xxh128 final : public Hasher {
 public:
  Xxh128() {
    if (!state_) throw std::bad_alloc();
    XXH3_128bits_reset(state_.get());
  }

  void update(Bytes bytes) override {
    XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  }

  Digest finish() override {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state_.get()));
    XXH3_128bits_reset(state_.get());
    Digest digest{.size = sizeof canonical};
    std::memcpy(digest.data.data(), &canonical, sizeof canonical);
    return digest;
  }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

}  // namespace

std::unique_ptr<Hasher> xxh128_hasher() { return std::make_unique<Xxh128>(); }

}  // namespace ckpt
