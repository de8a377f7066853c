#include "support.h"
#include "targets.h"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("what once broke a fuzz target no longer does") {
  std::size_t count = 0;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(testdata("findings"))) {
    if (file.is_directory()) continue;
    INFO(file.path().string());
    const fuzz::Target& target = fuzz::targets().at(file.path().parent_path().filename());
    CHECK_NOTHROW(target.run(read_file(file.path())));
    ++count;
  }
  CHECK(count > 0);
}

}  // namespace
}  // namespace ckpt::test
