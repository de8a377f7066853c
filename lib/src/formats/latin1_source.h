#pragma once

#include "ckpt/source.h"

namespace ckpt {

/// The bytes that protocol 2 spelled as the UTF-8 text `utf8`, one code point each. Making it reads
/// the text once, to learn its length.
SourcePtr latin1_source(SourcePtr utf8);

}  // namespace ckpt
