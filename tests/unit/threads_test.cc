// The whole pipeline on several threads. It matters most under ThreadSanitizer.

#include "ckpt/convert.h"
#include "ckpt/diff.h"
#include "ckpt/hash.h"
#include "ckpt/salvage.h"
#include "ckpt/verify.h"
#include "support.h"

namespace ckpt::test {
namespace {

const RunOptions kOne{.threads = 1};
const RunOptions kMany{.threads = 4, .progress = [](std::uint64_t, std::uint64_t) {}};

/// Views that share a storage of several spans, and enough small tensors for several batches.
Checkpoint mixed_checkpoint() {
  Checkpoint checkpoint;
  Arena& arena = checkpoint.arena();
  checkpoint.root() = arena.object(Object::Form::dict);
  const auto add = [&](const std::string& key, const Tensor& tensor) {
    checkpoint.root().object()->add(arena, key, arena.tensor(tensor));
  };
  Random random(5);
  const std::string row = random.bytes(8 * 1031);
  std::string rows;
  for (int i = 0; i < 1100; ++i) rows += row;
  const Tensor large = Tensor::over(memory_source(rows), DType::int64, {1100, 1031});
  add("rows", large.narrowed(0, 10, 1000));
  add("columns", large.narrowed(1, 3, 600).permuted({1, 0}));
  for (int i = 0; i < 1200; ++i) {
    add(std::to_string(i), Tensor::over(memory_source(random.bytes(16)), DType::float16, {8}));
  }
  return checkpoint;
}

TEST_CASE("many threads give what one gives") {
  const TemporaryDirectory folder;
  const Checkpoint original = mixed_checkpoint();
  const Digest digest = digest_of(original, {.run = kOne});
  save(original, folder / "one.pt", {.run = kOne});
  save(open(folder / "one.pt"), folder / "many.pt", {.run = kMany});
  std::string bytes = read_file(folder / "many.pt");
  CHECK((bytes == read_file(folder / "one.pt")));

  std::vector<Checkpoint> both = open_all({folder / "one.pt", folder / "many.pt"}, kMany);
  CHECK(diff(both[0], both[1], {.run = kMany}).changes.empty());
  convert(both[0], folder / "shards", {.shard_bytes = 5'000'000, .run = kMany});
  CHECK((digest_of(open(folder / "shards"), {.run = kMany}) == digest));

  bytes[bytes.size() / 2] ^= 1;
  write_file(folder / "flipped.pt", bytes);
  CHECK_FALSE(verify(folder / "flipped.pt", {.run = kMany}).passed());
  std::vector<Remark> lost;
  const Checkpoint rest = salvage(folder / "flipped.pt", lost, kMany);
  CHECK(lost.size() == 2);
  CHECK(list_tensors(rest.root()).size() == 1200);
}

}  // namespace
}  // namespace ckpt::test
