#include "ckpt/text.h"

#include <algorithm>

#include "ckpt/weights.h"
#include "support.h"

namespace ckpt::test {
namespace {

TEST_CASE("printable text has no control characters and can be read back") {
  CHECK(printable("a\tb\\c\n\x1b[2J权") == "a\\tb\\\\c\\n\\x1b[2J权");
  CHECK(printable("\xC2\x9B\xFF") == "\\xc2\\x9b\\xff");
  Random random(8);
  for (int round = 0; round < 2000; ++round) {
    const std::string text = random.bytes(random.up_to(12));
    const std::string shown = printable(text);
    REQUIRE(is_utf8(shown));
    REQUIRE(std::ranges::none_of(shown, [](unsigned char c) { return c < ' ' || c == 0x7F; }));
    REQUIRE(from_printable(shown) == text);
  }
}

TEST_CASE("wrapper prefixes are stripped however they are stacked") {
  CHECK(normalized_key("module._orig_mod.module.a.weight") == "a.weight");
  CHECK(normalized_key("_fsdp_wrapped_module.a.0._checkpoint_wrapped_module._orig_mod.w") ==
        "a.0.w");
  CHECK(normalized_key("a.module.weight") == "a.module.weight");
  CHECK(normalized_key("modules.weight") == "modules.weight");
  CHECK(normalized_key("module") == "module");
}

}  // namespace
}  // namespace ckpt::test
