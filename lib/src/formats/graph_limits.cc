#include "formats/graph_limits.h"

#include "ckpt/limits.h"
#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt {

void check_graph(Value& root, std::uint64_t pickle_bytes,
                 const std::function<void(const Entry&)>& visit) {
  std::uint64_t expanded = 0;
  for_each_data_slot(root, [&](const Value& slot) {
    const TensorNode* node = slot.tensor();
    if (node == nullptr || (node->special && !node->special->stored)) return;
    const Tensor& tensor = node->special ? *node->special->stored : node->tensor;
    expanded += tensor.nbytes() - std::min(tensor.nbytes(), tensor.storage->bytes->size());
    if (expanded > limits::kExpandedBytes) {
      fail(Fault::unsupported, "expanded views outgrow their storages by more than the limit of {}",
           human_bytes(limits::kExpandedBytes));
    }
  });

  // No value takes less than a byte to spell, and real paths are far shorter than this.
  constexpr std::uint64_t kPathBytesPerPickleByte = 64;
  std::uint64_t values = 0;
  std::uint64_t path_bytes = 0;
  walk(root, [&](const Entry& entry) {
    path_bytes += entry.path.size();
    if (++values > pickle_bytes + limits::kRepeatedValues ||
        path_bytes > pickle_bytes * kPathBytesPerPickleByte + limits::kRepeatedPathBytes) {
      fail(Fault::unsupported, "shared references multiply its values past the limit");
    }
    if (visit && entry.node() != nullptr) visit(entry);
    return Walk::enter;
  });
}

}  // namespace ckpt
