#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "formats/pack/chunk.h"
#include "io/file.h"

namespace ckpt::ckz {

/// The decoded chunks of a pack, one after another. Every byte is checked before it is returned.
/// Reads in any order take linear time: a chunk that is decoded again and again for small parts of
/// it, as for a transposed view, moves to a temporary file.
class Store final : public Source {
 public:
  /// The pack, or what its chunks refer to in its base, with the name to blame.
  struct Input {
    SourcePtr bytes;
    std::string name;
  };

  /// The chunks lie in `file` from `offset`. `references` has no bytes unless the pack is a delta.
  Store(std::vector<Chunk> chunks, Input file, std::uint64_t offset, Input references);
  ~Store() override;

  void read(std::uint64_t offset, Buffer out) const override;
  std::span<const SourcePtr> inputs() const override { return inputs_; }
  Access access() const override;

  /// Where each run of chunks of the largest size begins.
  const std::vector<std::uint64_t>& runs() const { return runs_; }
  /// The chunks that no read has touched.
  std::vector<Range> unread() const;

 private:
  /// Where a chunk begins in the store, in the pack and among the references.
  struct Place {
    std::uint64_t store = 0;
    std::uint64_t file = 0;
    std::uint64_t reference = 0;
  };
  struct Use {
    std::atomic<bool> is_touched = false;
    std::atomic<bool> is_spilled = false;
    std::atomic<std::uint8_t> partial_decodes = 0;
  };

  void decode_whole(std::size_t number, Buffer out) const;
  void read_part(std::size_t number, std::size_t offset, Buffer out) const;

  std::vector<Chunk> chunks_;
  std::vector<Place> places_;
  std::vector<std::uint64_t> runs_;
  /// The pack, and then any references.
  std::vector<SourcePtr> inputs_;
  std::string name_;
  std::string base_name_;

  mutable std::vector<Use> uses_;
  mutable std::mutex spill_mutex_;
  /// Holds each spilled chunk at its offset in the store.
  mutable Descriptor spill_;
};

/// An empty source. A pass that has it ends by checking the chunks that nothing else has read.
SourcePtr audit_of(std::shared_ptr<const Store> store);

}  // namespace ckpt::ckz
