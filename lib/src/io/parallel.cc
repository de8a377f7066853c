#include "io/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ckpt {

unsigned thread_count(const RunOptions& run) {
  // Memory bandwidth is spent well before this, and each thread's buffers count against the bound.
  constexpr unsigned kMostThreads = 32;
  unsigned threads = run.threads;
  if (threads == 0) {
    cpu_set_t allowed;
    threads =
        ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMostThreads;
  }
  return std::min(threads, kMostThreads);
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
