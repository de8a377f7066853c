#pragma once

#include <cstdint>
#include <initializer_list>

namespace ckpt::train {

/// SplitMix64. The standard's distributions differ between libraries, and a resumed run must draw
/// what the run that it continues would have drawn.
class Random {
 public:
  explicit Random(std::initializer_list<std::uint64_t> seeds) {
    for (const std::uint64_t seed : seeds) state_ = next() ^ seed;
  }

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  /// From 0 to `count - 1`.
  std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(next() % count); }

  double between(double least, double most) {
    return least + (most - least) * static_cast<double>(next() >> 11) * 0x1p-53;
  }

  bool coin() { return below(2) == 0; }

 private:
  std::uint64_t state_ = 0;
};

}  // namespace ckpt::train
