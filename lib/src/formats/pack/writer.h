#pragma once

#include "ckpt/pack.h"
#include "formats/pack/original.h"
#include "io/output_file.h"

namespace ckpt::ckz {

struct Written {
  Header header;
  PackReport report;
};

/// Writes the pack of `input` into `file`, and checks the input's CRCs. `base` may be null. If no
/// chunk gains from it, the pack still names it.
Written write_pack(const Original& input, const Original* base, const OutputFile& file,
                   const RunOptions& run);

}  // namespace ckpt::ckz
