#include "program/program.h"

#include <ATen/ops/arange.h>

#include "ckpt/text.h"
#include "ckpt/torch.h"
#include "core/fail.h"
#include "program/shapes.h"

namespace ckpt::train {
namespace {

Block compiled(const Archive& archive, at::Device device) {
  Block::Obstacles obstacles;
  Block block = naming(archive.file, [&] { return Block(archive.graph, device, obstacles); });
  if (archive.inputs.empty()) fail(Fault::usage, "{}: it takes no tensor", archive.file);
  if (obstacles.empty()) return block;
  std::vector<std::string> lines;
  for (const auto& [target, reason] : obstacles) lines.push_back(target + reason);
  throw Error(Fault::unsupported,
              fmt::format("{}: it has {} that cannot be run", archive.file,
                          counted(lines.size(), "operator")),
              lines);
}

}  // namespace

Program::Program(const std::string& file, at::Device device)
    : archive_(read_archive(file)), block_(compiled(archive_, device)) {}

bool Program::writes(const StoredWeight& weight) const {
  return std::ranges::binary_search(effects().written, weight.position) ||
         std::ranges::any_of(archive_.mutations, [&](const auto& mutation) {
           return mutation.second == weight.position;
         });
}

Tensors Program::run(const std::vector<at::Tensor>& weights, const Tensors& inputs) const {
  Stack stack(archive_.graph.inputs.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const StoredWeight& stored = archive_.weights[i];
    const at::ScalarType dtype = scalar_type_of(stored.tensor.dtype);
    stack[stored.position] = weights[i].scalar_type() == dtype ? weights[i] : weights[i].to(dtype);
  }
  std::vector<Shape> shapes;
  for (const Port& port : archive_.inputs) {
    const at::Tensor* given = find_named(inputs, port.name);
    if (given == nullptr) {
      fail(Fault::usage, "{}: the task has nothing for its argument {}", archive_.file, port.name);
    }
    shapes.push_back(given->sizes().vec());
    stack[port.position] = given->to(scalar_type_of(port.dtype));
  }
  if (shapes != checked_shapes_) check_shapes(archive_, shapes);
  checked_shapes_ = std::move(shapes);

  std::vector<at::Tensor> mutated;
  for (const auto& mutation : archive_.mutations) {
    mutated.push_back(stack[mutation.second].toTensor());
  }
  naming(archive_.file, [&] { block_.run(stack); });
  for (std::size_t i = 0; i < mutated.size(); ++i) {
    // As BatchNorm itself does, this leaves alone the version that autograd checks.
    mutated[i].variable_data().copy_(stack[archive_.mutations[i].first].toTensor().detach());
  }
  Tensors outputs;
  for (const Port& port : archive_.outputs) {
    outputs.emplace_back(port.name, stack[port.position].toTensor());
  }
  return outputs;
}

Tensors Forward::padded(const Tensors& inputs) const {
  const std::int64_t size = inputs.front().second.size(0);
  const std::int64_t full = nearest_batch(program.archive(), size);
  if (full <= size) return (*this)(inputs);
  Tensors filled;
  for (const auto& [name, tensor] : inputs) {
    const at::Tensor rows = at::arange(full, tensor.options().dtype(at::kLong)).remainder(size);
    filled.emplace_back(name, tensor.index_select(0, rows));
  }
  Tensors outputs = (*this)(filled);
  for (auto& [name, tensor] : outputs) {
    if (tensor.dim() > 0 && tensor.size(0) == full) tensor = tensor.narrow(0, 0, size);
  }
  return outputs;
}

}  // namespace ckpt::train
