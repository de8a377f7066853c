#include "ckpt/diff.h"
#include "ckpt/hash.h"
#include "ckpt/verify.h"
#include "core/bytes.h"
#include "formats/graph_limits.h"
#include "formats/pickle_reader.h"
#include "support.h"

namespace ckpt::test {
namespace {

using namespace std::string_literals;

Checkpoint unpickle(const std::string& pickle) {
  Checkpoint checkpoint;
  const SourcePtr source = memory_source(pickle);
  ByteReader in(*source, {0, source->size()}, "the pickle");
  pickle::Dialect plain;
  checkpoint.root() = pickle::read(in, checkpoint.arena(), plain, checkpoint.origin.globals);
  check_graph(checkpoint.root(), pickle.size());
  return checkpoint;
}

TEST_CASE("old spellings of values are read") {
  CHECK(repr(unpickle("(I01\nI-7\nL-18446744073709551617L\nF0.5\nU\x02hil.").root()) ==
        "[True, -7, -18446744073709551617, 0.5, 'hi']");
  CHECK(repr(unpickle("\x80\x02\x8A\x02\xFF\x00."s).root()) == "255");
  CHECK(repr(unpickle("(K\x01imod\nOld\n.").root()) == "mod.Old(1)");
}

TEST_CASE("getattr counts as a global unless it only names constants") {
  const auto counts = [](const std::string& uses) {
    return unpickle("(c__builtin__\ngetattr\nq\x01" + uses + "l.")
        .origin.globals.contains("builtins.getattr");
  };
  CHECK_FALSE(
      counts("cmod\nPhase\nU\x04"
             "EVAL\x86R"));
  CHECK(
      counts("cmod\nPhase\nU\x04"
             "call\x86R"));
  CHECK(
      counts("cmod\nPhase\nU\x04"
             "EVAL\x86Rh\x01"));
}

TEST_CASE("an instance of a nested class is the same in any protocol") {
  const Checkpoint dotted = unpickle("cmod\nOuter.Middle.Inner\n)\x81.");
  const Checkpoint called =
      unpickle("c__builtin__\ngetattr\n2cmod\nOuter\nU\x06Middle\x86RU\x05Inner\x86R)\x81.");
  CHECK(repr(called.root()) == "mod.Outer.Middle.Inner()");
  CHECK(diff(dotted, called).changes.empty());
}

TEST_CASE("a damaged pickle is refused with its cause") {
  CHECK(fails_with(Fault::damaged, "cut short", [] { unpickle("\x80\x02X\xFF\xFF\xFF\x7F"); }));
  CHECK(fails_with(Fault::damaged, "too few values", [] { unpickle("N(\x86."); }));
  CHECK(fails_with(Fault::damaged, "before it is set", [] { unpickle("h\x05."); }));
  CHECK(fails_with(Fault::damaged, "memo index", [] { unpickle("Nr\xFF\xFF\xFF\x7F."); }));
  CHECK(fails_with(Fault::damaged, "unknown opcode", [] { unpickle("\xFE."); }));
}

TEST_CASE("graphs past the limits are refused") {
  CHECK(fails_with(Fault::unsupported, "nested",
                   [] { unpickle("N" + std::string(100000, '\x85') + "."); }));
  std::string doubling = "N\x85";
  for (int level = 0; level < 60; ++level) doubling += "2\x86";
  CHECK(fails_with(Fault::unsupported, "multiply", [&] { unpickle(doubling + "."); }));
}

TEST_CASE("a safetensors header must describe its data exactly") {
  const TemporaryDirectory folder;
  const auto opening = [&](const std::string& header, std::size_t data) {
    std::string bytes;
    append_sized(bytes, header);
    write_file(folder / "f", bytes + std::string(data, 'x'));
    return [&] { open(folder / "f"); };
  };
  const auto entry = [](const std::string& key, const std::string& shape,
                        const std::string& offsets) {
    return '"' + key + R"(":{"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets +
           "}";
  };
  CHECK_FALSE(error_of(opening("{}", 0)));
  CHECK_FALSE(error_of(
      opening("{" + entry("a", "[9]", "[0,9]") + "," + entry("a", "[2]", "[0,2]") + "}", 2)));
  CHECK(fails_with(Fault::damaged, "follow the last",
                   opening("{" + entry("a", "[2]", "[0,2]") + "}", 3)));
  CHECK(fails_with(Fault::damaged, "does not fit",
                   opening("{" + entry("a", "[3]", "[0,2]") + "}", 2)));
  CHECK(fails_with(Fault::damaged, "does not fit",
                   opening("{" + entry("a", "[4294967296,4294967296]", "[0,0]") + "}", 0)));
  CHECK(fails_with(
      Fault::damaged, "overlaps",
      opening("{" + entry("a", "[2]", "[0,2]") + "," + entry("b", "[2]", "[1,3]") + "}", 3)));
  CHECK(fails_with(Fault::damaged, "wrong kind",
                   opening("{" + entry("a", "[-1]", "[0,2]") + "}", 2)));
  CHECK(fails_with(Fault::damaged, "not valid JSON", opening("{\"a\"", 0)));
}

TEST_CASE(
    "a file with changed or missing bytes is refused or read, and a CRC lets no change through") {
  const TemporaryDirectory folder;
  Random random(7);
  for (const char* name : {"shared_storage.pt", "rezipped_deflate.pt", "quantized.pt", "legacy.pt",
                           "torch1_1_training.pth.tar", "mixed.safetensors", "tar_era.pth",
                           "detectron2.pkl", "torchscript.pt", "exported.pt2"}) {
    const std::string whole = read_file(testdata("corpus/") + name);
    const Checkpoint original = open(testdata("corpus/") + name);
    for (int round = 0; round < 400; ++round) {
      std::string bytes = whole;
      const bool is_cut = round % 4 == 0;
      if (is_cut) bytes.resize(random.up_to(bytes.size() - 1));
      if (!is_cut) {
        bytes[random.up_to(bytes.size() - 1)] ^= static_cast<char>(1 + random.up_to(254));
      }
      write_file(folder / "f", bytes);
      INFO(std::string(name), " round ", round);
      const std::optional<Error> error = error_of([&] {
        const Checkpoint changed = open(folder / "f");
        const bool is_same = digest_of(changed) == digest_of(original);
        REQUIRE((is_same || !original.origin.has_crc));
        verify(folder / "f");
      });
      // A tar ends in padding.
      REQUIRE((error || !is_cut || original.origin.format == Format::torch_tar));
      REQUIRE((!error || std::string(error->what()).starts_with(folder / "f")));
    }
  }
}

TEST_CASE("what is saved opens the same, and saves to the same bytes again") {
  const TemporaryDirectory folder;
  for (const char* name : {"stdlib_objects.pt", "omegaconf.pt", "protocol5.pt", "strides.pt",
                           "subclass.pt", "sparse.pt", "legacy.pt", "big_endian.pt"}) {
    INFO(std::string(name));
    const Checkpoint original = open(testdata("corpus/") + name);
    save(original, folder / "a.pt", {.replace = true});
    const Checkpoint copy = open(folder / "a.pt");
    CHECK(diff(original, copy).changes.empty());
    save(copy, folder / "b.pt", {.replace = true});
    CHECK((read_file(folder / "a.pt") == read_file(folder / "b.pt")));
  }
}

}  // namespace
}  // namespace ckpt::test
