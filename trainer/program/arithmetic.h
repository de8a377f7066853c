#pragma once

#include <cstddef>
#include <span>
#include <string_view>

/// Python's arithmetic on sizes, which graphs and their guards both use.
namespace ckpt::train {

/// A double holds any size exactly.
struct Number {
  enum class Type { boolean, integer, real };

  double value = 0;
  Type type = Type::integer;
};

struct Arithmetic {
  /// 0 for any number but none.
  std::size_t arity;
  Number (*apply)(std::span<const Number>);
};

/// The function of Python's `operator`, `math` or `torch` with this last name, or null.
const Arithmetic* find_arithmetic(std::string_view name);

}  // namespace ckpt::train
