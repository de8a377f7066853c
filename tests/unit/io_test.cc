#include <zlib.h>

#include <atomic>

#include "ckpt/tensor.h"
#include "core/bytes.h"
#include "io/crc.h"
#include "io/crc_ledger.h"
#include "io/inflater.h"
#include "io/output_file.h"
#include "io/pass.h"
#include "support.h"

namespace ckpt::test {
namespace {

const Bytef* zlib_bytes(std::string_view text) {
  return reinterpret_cast<const Bytef*>(text.data());
}

std::uint32_t plain_crc(std::string_view text, std::uint32_t before = 0) {
  return crc32_z(before, zlib_bytes(text), text.size());
}

TEST_CASE("the CRC is zlib's at any length, alignment and starting value") {
  Random random(1);
  const std::string data = random.bytes(20000);
  for (int round = 0; round < 500; ++round) {
    const std::string_view piece =
        std::string_view(data).substr(random.up_to(63), random.up_to(round < 300 ? 2000 : 19000));
    const auto before = static_cast<std::uint32_t>(random.up_to(UINT32_MAX));
    REQUIRE(crc32_of(bytes_of(piece), before) == plain_crc(piece, before));
  }
}

TEST_CASE("the ledger judges a CRC from overlapping reads in any order") {
  Random random(2);
  for (int round = 0; round < 100; ++round) {
    std::string data = random.bytes(1 + random.up_to(200000));
    CrcLedger ledger(data.size(), plain_crc(data));
    const bool is_damaged = round % 2 == 1;
    if (is_damaged) data[random.up_to(data.size() - 1)] ^= 4;
    bool sound = true;
    for (std::size_t reads = 1 + random.up_to(12); reads > 0; --reads) {
      const std::size_t offset = random.up_to(data.size() - 1);
      sound &= ledger.note(
          offset, bytes_of(std::string_view(data).substr(offset, 1 + random.up_to(50000))));
    }
    for (const Range& gap : ledger.missing()) {
      sound &= ledger.note(gap.begin, bytes_of(data).subspan(gap.begin, gap.size()));
    }
    REQUIRE(ledger.missing().empty());
    REQUIRE(sound == !is_damaged);
  }
}

TEST_CASE("a deflate stream reads the same in order and at random") {
  Random random(3);
  std::string data = random.bytes(700000);
  for (char& c : data) c &= 15;
  std::string packed(compressBound(data.size()), '\0');
  uLongf size = packed.size();
  REQUIRE(compress(reinterpret_cast<Bytef*>(packed.data()), &size, zlib_bytes(data), data.size()) ==
          Z_OK);
  const Range stream{2, size - 4};
  Inflater inflater(memory_source(packed));
  for (const bool in_order : {true, false}) {
    for (std::size_t step = 0; step < 70; ++step) {
      const std::size_t offset = in_order ? step * 10000 : random.up_to(690000);
      std::string piece(10000, '\0');
      REQUIRE(inflater.read(stream, data.size(), offset, buffer_of(piece)));
      REQUIRE(piece == data.substr(offset, piece.size()));
    }
  }
  std::string too_much(data.size() + 1, '\0');
  CHECK_FALSE(
      Inflater(memory_source(packed)).read(stream, too_much.size(), 0, buffer_of(too_much)));
}

TEST_CASE("a pass shows every byte once, whatever the sizes and threads") {
  Random random(4);
  const std::string data = random.bytes(2 * Pass::kSpanBytes + 12345);
  std::vector<Item> items;
  for (const std::size_t size :
       {std::size_t{0}, data.size(), std::size_t{7}, std::size_t{Pass::kSpanBytes}, std::size_t{0},
        std::size_t{300000}}) {
    items.push_back({slice_source(memory_source(data), {0, size})});
  }
  for (const unsigned threads : {1, 2, 7}) {
    std::vector<std::string> seen;
    seen.reserve(items.size());
    for (const Item& item : items) seen.emplace_back(item.first->size(), '\0');
    std::atomic<std::size_t> spans = 0;
    std::uint64_t left = 1;
    const Pass pass(items);
    pass.run({threads, [&](std::uint64_t done, std::uint64_t total) { left = total - done; }},
             [&](Span& span) {
               ++spans;
               while (const auto block = span.next()) {
                 for (std::size_t i = 0; i < block->first.size(); ++i) {
                   seen[span.item][block->offset + i] ^= static_cast<char>(block->first[i]);
                 }
               }
             });
    CHECK(spans == pass.span_count());
    CHECK(left == 0);
    for (const std::string& bytes : seen) CHECK(data.starts_with(bytes));
  }
}

TEST_CASE("a file that changes while it is read is an error") {
  const TemporaryDirectory folder;
  write_file(folder / "f", "0123456789");
  const SourcePtr file = open_file(folder / "f");
  std::filesystem::resize_file(folder / "f", 20);
  CHECK(fails_with(Fault::io, "changed while", [&] { read_all(file); }));
  std::filesystem::resize_file(folder / "f", 5);
  CHECK(fails_with(Fault::io, "shrank", [&] { read_all(file); }));
}

TEST_CASE("an output appears only when it is committed") {
  namespace fs = std::filesystem;
  const TemporaryDirectory folder;
  write_file(folder / "out", "old");
  fs::permissions(folder / "out", fs::perms::owner_read | fs::perms::owner_write);
  CHECK(fails_with(Fault::usage, "already exists", [&] { OutputFile(folder / "out", false); }));

  OutputFile(folder / "out", true).write(0, bytes_of("abandoned"));
  CHECK(read_file(folder / "out") == "old");

  write_file(folder / ".out.ckpt-tmp-0badf00d", "what a kill left");
  OutputFile file(folder / "out", true);
  file.write(0, bytes_of("new"));
  file.commit();
  CHECK(read_file(folder / "out") == "new");
  CHECK(fs::status(folder / "out").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(folder.file_count() == 1);
}

TEST_CASE("of two writers that may not replace, one wins whole") {
  const TemporaryDirectory folder;
  OutputFile first(folder / "out", false);
  OutputFile second(folder / "out", false);
  first.write(0, bytes_of("first"));
  second.write(0, bytes_of("second"));
  first.commit();
  CHECK(fails_with(Fault::usage, "already exists", [&] { second.commit(); }));
  CHECK(read_file(folder / "out") == "first");
}

}  // namespace
}  // namespace ckpt::test
