#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace ckpt::train {

/// Gives a symbol such as `s0`, or a size such as `L['targets']['boxes'].size()[1]`, which it is
/// asked for as `targets.boxes:1`.
using Variables = std::function<std::optional<double>(const std::string& name)>;

/// The value of a guard in Python's syntax, or of a size in SymPy's. Nothing if it speaks of
/// anything but sizes.
std::optional<double> evaluate_expression(std::string_view text, const Variables& variables);

}  // namespace ckpt::train
