// Writes a checkpoint's weights without their head, and prints the digest. It needs no LibTorch.

#include <ckpt/edit.h>
#include <ckpt/error.h>
#include <ckpt/hash.h>
#include <ckpt/text.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: strip_head CKPT OUT\n";
    return 2;
  }
  try {
    ckpt::Checkpoint checkpoint = ckpt::open(argv[1]);
    ckpt::apply_edits(checkpoint, {{"only-weights"}, {"normalize"}, {"drop", {"head.*"}}});
    ckpt::save(checkpoint, argv[2]);
    std::cout << ckpt::digest_of(checkpoint).hex() << '\n';
  } catch (const ckpt::Error& error) {
    std::cerr << ckpt::printable(error.what()) << '\n';
    return 1;
  }
}
