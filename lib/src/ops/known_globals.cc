#include "ops/known_globals.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "ckpt/dtype.h"
#include "ckpt/tree.h"

namespace ckpt {
namespace {

struct Names {
  /// A glob.
  std::string_view module;
  /// Globs, separated by spaces.
  std::string_view names;
};

constexpr auto kKnown = std::to_array<Names>({
    {"torch",
     "*Storage *Tensor Size device per_*_affine* per_*_symmetric strided sparse_[cb][os][orc] "
     "*_format channels_last channels_last_3d"},
    {"torch.cuda", "*Storage *Tensor"},
    {"torch.storage", "TypedStorage UntypedStorage"},
    {"torch._utils", "_rebuild_*"},
    {"torch._tensor", "_rebuild_from_type _rebuild_from_type_v2"},
    {"torch.tensor", "_rebuild_from_type"},
    {"torch.serialization", "_get_layout"},
    {"torch.torch_version", "TorchVersion"},
    {"torch.nn.parameter", "Parameter Buffer UninitializedParameter UninitializedBuffer"},
    {"torch.nn.modules.*", "[A-Z]*"},
    {"torch.nn.parallel.*", "DataParallel DistributedDataParallel"},
    {"torch.nn.functional", "relu gelu silu"},
    {"torch._C._nn", "gelu"},
    {"torch.nn.backends.thnn", "_get_thnn_function_backend"},
    {"torch.optim.*", "[A-Z]*"},
    {"torch.distributed.tensor*",
     "DTensor DTensorSpec TensorMeta ShardOrderEntry Shard _StridedShard Replicate Partial"},
    {"torch.distributed.device_mesh", "DeviceMesh"},
    {"torch.distributed._mesh_layout", "_MeshLayout _FlatLayout"},
    {"torch.distributed.checkpoint.*",
     "*Metadata MetadataIndex StorageMeta TensorProperties _MEM_FORMAT_ENCODING _StorageInfo"},
    {"builtins",
     "bool bytearray bytes complex dict float frozenset int list object range set slice str tuple"},
    {"_codecs", "encode"},
    {"copyreg", "_reconstructor"},
    {"collections", "Counter OrderedDict defaultdict deque"},
    {"argparse", "Namespace"},
    {"types", "SimpleNamespace"},
    {"typing", "Any"},
    {"datetime", "date datetime time timedelta timezone"},
    {"decimal", "Decimal"},
    {"fractions", "Fraction"},
    {"pathlib", "*Path"},
    {"pathlib._local", "*Path"},
    {"numpy", "dtype ndarray"},
    {"numpy.*core.multiarray", "_reconstruct scalar"},
    {"numpy.*core.numeric", "_frombuffer"},
    {"numpy.dtypes", "*DType"},
    {"omegaconf.*", "DictConfig ListConfig TupleConfig ContainerMetadata Metadata *Node"},
});

}  // namespace

bool is_known_global(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos ||
      name.find_first_of(std::string_view(":\0", 2)) != std::string::npos) {
    return false;
  }
  const std::string module = name.substr(0, dot);
  const std::string member = name.substr(dot + 1);
  if (module == "torch" && dtype_named(member)) return true;
  return std::ranges::any_of(kKnown, [&](const Names& known) {
    if (!glob_matches(std::string(known.module), module)) return false;
    for (std::string_view rest = known.names; !rest.empty();) {
      const std::string_view glob = rest.substr(0, rest.find(' '));
      if (glob_matches(std::string(glob), member)) return true;
      rest.remove_prefix(std::min(rest.size(), glob.size() + 1));
    }
    return false;
  });
}

}  // namespace ckpt
