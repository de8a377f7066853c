#include "ckpt/pack.h"

#include <atomic>

#include "ckpt/hash.h"
#include "ckpt/verify.h"
#include "core/bytes.h"
#include "formats/pack/chunk.h"
#include "formats/pack/original.h"
#include "io/parallel.h"
#include "support.h"

namespace ckpt::test {
namespace {

using ckz::Element;

constexpr std::array kElements{Element::bits8,  Element::bits16,   Element::bits32,
                               Element::bits64, Element::bfloat16, Element::float32};

/// Bytes from an alphabet of a random size, with the extremes that make differences wrap.
std::string some_bytes(Random& random, std::size_t size) {
  const std::string alphabet = std::string("\0\x80\xFF\x7F", 4) + random.bytes(252);
  const std::size_t last = (std::size_t{1} << random.up_to(8)) - 1;
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = alphabet[random.up_to(last)];
  return bytes;
}

TEST_CASE("planes join to what was split, with and without a reference") {
  Random random(1);
  for (int round = 0; round < 600; ++round) {
    const Element element = kElements.at(round % kElements.size());
    const std::size_t count = 1 + random.up_to(300);
    const std::string bytes = some_bytes(random, count * plane_count(element));
    const std::string reference = random.up_to(1) == 0 ? some_bytes(random, bytes.size()) : "";
    std::string planes(bytes.size(), '\0');
    split(element, bytes_of(bytes), bytes_of(reference), buffer_of(planes));
    std::array<const std::byte*, ckz::kMostPlanes> starts{};
    for (std::size_t i = 0; i < plane_count(element); ++i) starts[i] = &bytes_of(planes)[i * count];
    std::string joined = reference.empty() ? random.bytes(bytes.size()) : reference;
    join(element, starts, !reference.empty(), buffer_of(joined));
    REQUIRE(joined == bytes);
  }
}

TEST_CASE("the top plane of a float is its exponent") {
  const std::array numbers{1.0F, -1.75F, 0.3F, -4096.0F};
  std::string planes(sizeof numbers, '\0');
  split(Element::float32, std::as_bytes(std::span(numbers)), {}, buffer_of(planes));
  CHECK(planes.substr(12) == "\x7F\x7F\x7D\x8B");
}

TEST_CASE("a chunk decodes to what was encoded, and a cut one does not decode") {
  Random random(2);
  for (int round = 0; round < 300; ++round) {
    const Element element = kElements.at(round % kElements.size());
    const std::size_t count = 1 + random.up_to(std::size_t{1} << random.up_to(13));
    const std::string bytes = some_bytes(random, count * plane_count(element));
    std::string reference = random.up_to(1) == 0 ? bytes : some_bytes(random, bytes.size());
    reference[random.up_to(bytes.size() - 1)] ^= static_cast<char>(random.up_to(1));
    std::string room(ckz::largest_stored(bytes.size()), '\0');
    const ckz::Chunk chunk =
        encode_data(element, bytes_of(bytes), bytes_of(reference), buffer_of(room));
    const Bytes stored = bytes_of(room).first(chunk.stored_size);
    REQUIRE(decode(chunk, stored, buffer_of(reference)));
    REQUIRE(reference == bytes);
    if (stored.empty()) continue;
    CHECK(!decode(chunk, stored.first(random.up_to(stored.size() - 1)), buffer_of(reference)));
  }
}

TEST_CASE("any range of a delta reads as the original, from any thread") {
  const TemporaryDirectory folder;
  unpack(testdata("golden/pack-v1-delta.ckz"), folder / "original");
  const std::string original = read_file(folder / "original");
  const SourcePtr bytes = ckz::open_original(testdata("golden/pack-v1-delta.ckz")).bytes;
  std::atomic<int> wrong = 0;
  parallel_for(2000, 4, [&](std::size_t seed, unsigned) {
    Random random(seed);
    const std::size_t offset = random.up_to(original.size());
    const std::size_t size = random.up_to(original.size() - offset) >> random.up_to(12);
    if (peek(*bytes, offset, size) != original.substr(offset, size)) ++wrong;
  });
  CHECK(wrong == 0);
}

TEST_CASE("a pack that is cut or altered anywhere is refused, and yields no wrong value") {
  const TemporaryDirectory folder;
  write_file(folder / "base", read_file(testdata("corpus/state_dict.pt")));
  const std::string input = testdata("corpus/state_dict_edited.pt");
  const Digest digest = digest_of(open(input));
  const std::string altered = folder / "altered.ckz";
  const RunOptions run{.threads = 1};
  const auto check_refused = [&](const std::string& bytes) {
    write_file(altered, bytes);
    REQUIRE(error_of([&] { unpack(altered, folder / "out", {.run = run}); }));
    error_of([&] { REQUIRE(!verify(altered, {.run = run}).passed()); });
    error_of([&] { REQUIRE(digest_of(open(altered), {.run = run}) == digest); });
  };
  Random random(3);
  for (const std::string& base : {std::string(), folder / "base"}) {
    pack(input, folder / "a.ckz", {.base = base, .replace = true});
    const std::string sound = read_file(folder / "a.ckz");
    CHECK(digest_of(open(folder / "a.ckz")) == digest);
    for (std::size_t at = 0; at < sound.size(); at += at < 128 ? 1 : 1 + random.up_to(16)) {
      std::string bytes = sound;
      bytes[at] ^= static_cast<char>(1 << random.up_to(7));
      check_refused(bytes);
      check_refused(sound.substr(0, at));
    }
  }
  CHECK(folder.file_count() == 3);
}

TEST_CASE("an input that is replaced while it is packed is not removed") {
  const TemporaryDirectory folder;
  const std::string last = folder / "last.pth";
  const std::string newer = read_file(testdata("corpus/state_dict_later.pt"));
  write_file(last, read_file(testdata("corpus/state_dict.pt")));
  const RunOptions run{.progress = [&](std::uint64_t, std::uint64_t) { write_file(last, newer); }};
  CHECK(fails_with(Fault::io, "so it is kept",
                   [&] { pack(last, folder / "a.ckz", {.remove_input = true, .run = run}); }));
  CHECK(read_file(last) == newer);
}

}  // namespace
}  // namespace ckpt::test
