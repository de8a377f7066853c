// Grafts a donor into a base and proves the result, as ckpt-merge and ckpt-verify do.

#include <ckpt/merge.h>
#include <ckpt/text.h>
#include <ckpt/verify.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: graft BASE DONOR OUT\n";
    return 2;
  }
  try {
    const ckpt::MergeReport merged = ckpt::merge(argv[1], {argv[2]}, argv[3]);
    if (merged.refusal) throw ckpt::Error(*merged.refusal);
    const ckpt::VerifyReport proof =
        ckpt::verify(argv[3], {.strict = true, .base = argv[1], .donors = {argv[2]}});
    if (proof.graft) std::cout << "matched=" << proof.graft->matched << '\n';
    return proof.passed() ? 0 : 1;
  } catch (const ckpt::Error& error) {
    std::cerr << ckpt::printable(error.what()) << '\n';
    return 2;
  }
}
