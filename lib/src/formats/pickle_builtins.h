#pragma once

#include <optional>
#include <string_view>

#include "ckpt/value.h"
#include "formats/allowance.h"

/// The values that pickle has more than one way to spell, brought to one form.
namespace ckpt::pickle {

/// Protocol 2 spells bytes as text, one code point each. `out` has the size that the first gives.
std::size_t latin1_size(std::string_view utf8);
void decode_latin1(std::string_view utf8, Buffer out);

/// An integer from little-endian two's complement.
Value integer_from_bytes(std::string_view bytes, Arena& arena);
Value integer_from_decimal(std::string_view digits, Arena& arena);

/// The value of a call by which an older protocol spells bytes, a set or an OrderedDict.
std::optional<Value> interpret_builtin(const Global& function, Value arguments, Arena& arena,
                                       Allowance& allowance);

}  // namespace ckpt::pickle
