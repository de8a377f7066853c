#include "io/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ckpt {

unsigned usable_cores() {
  cpu_set_t allowed;
  // The call fails only if the machine has more cores than a set holds.
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

unsigned thread_count(const RunOptions& run) {
  // Memory bandwidth is spent well before this, and each thread's buffers count against the bound.
  constexpr unsigned kMostThreads = 32;
  return std::min(run.threads != 0 ? run.threads : usable_cores(), kMostThreads);
}

void parallel_for(std::size_t count, unsigned threads,
                  const std::function<void(std::size_t index, unsigned worker)>& job) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  std::size_t failed_index = count;
  const auto work = [&](unsigned worker) {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        job(index, worker);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (index < failed_index) {
          failed_index = index;
          failure = std::current_exception();
        }
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (unsigned worker = 1; worker < std::min<std::size_t>(threads, count); ++worker) {
      helpers.emplace_back(work, worker);
    }
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ckpt
