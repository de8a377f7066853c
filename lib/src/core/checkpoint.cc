#include "ckpt/checkpoint.h"

#include <array>

namespace ckpt {

std::string_view name(Format format) {
  constexpr std::array kNames{"PyTorch zip", "PyTorch legacy", "PyTorch tar",
                              "TorchScript", "torch.export",   "plain pickle",
                              "safetensors", "shards",         "distributed checkpoint"};
  return kNames.at(static_cast<std::size_t>(format));
}

Checkpoint::Checkpoint()
    : arena_(std::make_shared<Arena>()), root_(arena_->tuple({Value()}).tuple().data()) {}

std::string Checkpoint::name() const {
  return origin.selection.empty() ? origin.file : origin.file + ":" + origin.selection;
}

}  // namespace ckpt
