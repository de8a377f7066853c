#include "io/scratch.h"

#include <sys/mman.h>

#include <new>
#include <vector>

namespace ckpt {
namespace {

thread_local std::vector<WorkBuffer> pool;
thread_local std::size_t borrowed = 0;

}  // namespace

Buffer WorkBuffer::take(std::size_t size) {
  if (size > capacity_) {
    constexpr std::size_t kPage = 4096;
    constexpr std::size_t kHugePage = 2 << 20;
    const std::size_t alignment = size >= 2 * kHugePage ? kHugePage : kPage;
    const std::size_t capacity = (size + alignment - 1) / alignment * alignment;
    memory_.reset();
    capacity_ = 0;
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(alignment, capacity)));
    if (!memory_) throw std::bad_alloc();
    // Transposing into a large buffer otherwise misses the TLB on every row.
    if (alignment == kHugePage) ::madvise(memory_.get(), capacity, MADV_HUGEPAGE);
    capacity_ = capacity;
  }
  return {memory_.get(), size};
}

Scratch::Scratch(std::size_t size) {
  if (borrowed == pool.size()) pool.emplace_back();
  buffer_ = pool[borrowed].take(size);
  ++borrowed;
}

Scratch::~Scratch() { --borrowed; }

void Scratch::release_pool() {
  if (borrowed == 0) pool.clear();
}

}  // namespace ckpt
