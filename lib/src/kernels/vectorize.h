#pragma once

/// Compiles a function, with all that it calls, once for each instruction set, and has the loader
/// pick one. ThreadSanitizer's runtime starts too late for that choice.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define CKPT_VECTORIZED \
  [[gnu::target_clones("default", "arch=x86-64-v3", "arch=x86-64-v4"), gnu::flatten]]
#else
#define CKPT_VECTORIZED
#endif
