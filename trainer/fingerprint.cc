#include "fingerprint.h"

#include "ckpt/hash.h"
#include "core/bytes.h"
#include "kernels/hasher.h"

namespace ckpt::train {

std::string fingerprint(std::string_view bytes) {
  const std::unique_ptr<Hasher> hasher = xxh128_hasher();
  hasher->update(bytes_of(bytes));
  return hasher->finish().hex();
}

std::string fingerprint(const NamedTensors& tensors) {
  const Checkpoint checkpoint;
  Arena& arena = checkpoint.arena();
  checkpoint.root() = arena.object(Object::Form::dict);
  for (const auto& [name, tensor] : tensors) {
    checkpoint.root().object()->add(arena, name, arena.tensor(tensor));
  }
  return digest_of(checkpoint).hex();
}

}  // namespace ckpt::train
