#pragma once

#include "ckpt/checkpoint.h"
#include "ckpt/tree.h"
#include "formats/zip_reader.h"

/// What the formats in PyTorch's zip container share.
namespace ckpt {

/// Gives what stands for a storage whose record is missing.
using StandIn = std::function<SourcePtr(const std::string& record, std::uint64_t size)>;

/// `torch.save` and TorchScript.
void read_data_pickle(zip::Reader& zip, Checkpoint& into, const StandIn& stand_in = {});
/// Its first step, which leaves the graph unchecked.
void read_pickle_record(zip::Reader& zip, Checkpoint& into, const StandIn& stand_in);
void read_torch_export(zip::Reader& zip, Checkpoint& into);

/// Replaces the tree of a TorchScript module by its `state_dict()`.
void reduce_script_to_state_dict(zip::Reader& zip, Checkpoint& into);

bool is_big_endian(zip::Reader& zip);
SourcePtr in_host_order(SourcePtr record, DType element, bool big_endian);

/// Tells the zip records behind a source, or behind each tensor of a tree, which path to blame for
/// damage.
void name_records(const Source& source, std::string_view path);
void name_records(Value& root);

}  // namespace ckpt
