#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "ckpt/source.h"

namespace ckpt {

/// Checks one CRC-32 against reads that come in any order, from any thread, and may overlap.
class CrcLedger {
 public:
  CrcLedger(std::uint64_t size, std::uint32_t expected) : size_(size), expected_(expected) {}
  ~CrcLedger();

  std::uint32_t expected() const { return expected_; }

  /// Takes note of a read. Returns false from the moment that the CRC is known not to match.
  bool note(std::uint64_t offset, Bytes bytes);
  /// What must still be noted for a verdict. Nothing, if nothing was read.
  std::vector<Range> missing() const;

 private:
  enum class Verdict : std::uint8_t { open, good, bad };
  struct Pieces;

  Pieces& pieces();
  void note_piece(std::uint64_t offset, Bytes bytes);

  std::uint64_t size_;
  std::uint32_t expected_;
  std::atomic<Verdict> verdict_ = Verdict::open;
  /// Owned. Made by the first partial read, since most records are read whole.
  std::atomic<Pieces*> pieces_ = nullptr;
};

}  // namespace ckpt
