#pragma once

#include <string>

#include "ckpt/checkpoint.h"
#include "formats/zip_reader.h"

/// The parts of reading a torch.export archive that the trainer needs too.
namespace ckpt {

/// The numbering of torch.export's schema, which is not c10's.
DType exported_dtype(std::int64_t number);

/// The dict of the tensors that a weights or constants config lists.
Value read_exported_tensors(zip::Reader& zip, const std::string& config_record, Checkpoint& into);

}  // namespace ckpt
