#include "program/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

namespace ckpt::train {
namespace {

using Type = Number::Type;
using Numbers = std::span<const Number>;

Number truth(bool value) { return {value ? 1.0 : 0.0, Type::boolean}; }
Number real(double value) { return {value, Type::real}; }

/// An integer unless an operand is real.
Number promoted(double value, Numbers operands) {
  return {value, std::max(Type::integer, std::ranges::max(operands, {}, &Number::type).type)};
}

template <typename Compare>
Number compared(Numbers x) {
  return truth(Compare()(x[0].value, x[1].value));
}

template <typename Combine>
Number folded(Numbers x) {
  double result = x[0].value;
  for (const Number& next : x.subspan(1)) result = Combine()(result, next.value);
  return promoted(result, x);
}

template <typename Combine>
Number bitwise(Numbers x) {
  const auto bits = Combine()(std::llround(x[0].value), std::llround(x[1].value));
  return {static_cast<double>(bits), std::max(x[0].type, x[1].type)};
}

double floor_quotient(Numbers x) { return std::floor(x[0].value / x[1].value); }

Number power(Numbers x) {
  const double value = std::pow(x[0].value, x[1].value);
  return x[1].value < 0 ? real(value) : promoted(value, x);
}

Number shifted(double value, double bits) { return {std::floor(value * std::exp2(bits))}; }

}  // namespace

const Arithmetic* find_arithmetic(std::string_view name) {
  static const std::map<std::string_view, Arithmetic> functions{
      {"add", {0, folded<std::plus<>>}},
      {"sum", {0, folded<std::plus<>>}},
      {"mul", {0, folded<std::multiplies<>>}},
      {"sub", {2, folded<std::minus<>>}},
      {"truediv", {2, [](Numbers x) { return real(x[0].value / x[1].value); }}},
      {"floordiv", {2, [](Numbers x) { return promoted(floor_quotient(x), x); }}},
      {"mod",
       {2, [](Numbers x) { return promoted(x[0].value - floor_quotient(x) * x[1].value, x); }}},
      {"pow", {2, power}},
      {"neg", {1, [](Numbers x) { return promoted(-x[0].value, x); }}},
      {"pos", {1, [](Numbers x) { return x[0]; }}},
      {"abs", {1, [](Numbers x) { return promoted(std::abs(x[0].value), x); }}},
      {"max",
       {0, [](Numbers x) { return promoted(std::ranges::max(x, {}, &Number::value).value, x); }}},
      {"min",
       {0, [](Numbers x) { return promoted(std::ranges::min(x, {}, &Number::value).value, x); }}},
      {"eq", {2, compared<std::equal_to<>>}},
      {"ne", {2, compared<std::not_equal_to<>>}},
      {"lt", {2, compared<std::less<>>}},
      {"le", {2, compared<std::less_equal<>>}},
      {"gt", {2, compared<std::greater<>>}},
      {"ge", {2, compared<std::greater_equal<>>}},
      {"and_", {2, bitwise<std::bit_and<>>}},
      {"or_", {2, bitwise<std::bit_or<>>}},
      {"not", {1, [](Numbers x) { return truth(x[0].value == 0); }}},
      {"ite", {3, [](Numbers x) { return x[0].value != 0 ? x[1] : x[2]; }}},
      {"lshift", {2, [](Numbers x) { return shifted(x[0].value, x[1].value); }}},
      {"rshift", {2, [](Numbers x) { return shifted(x[0].value, -x[1].value); }}},
      {"float", {1, [](Numbers x) { return real(x[0].value); }}},
      {"sqrt", {1, [](Numbers x) { return real(std::sqrt(x[0].value)); }}},
      {"int", {1, [](Numbers x) { return Number{std::trunc(x[0].value)}; }}},
      {"trunc", {1, [](Numbers x) { return Number{std::trunc(x[0].value)}; }}},
      {"floor", {1, [](Numbers x) { return Number{std::floor(x[0].value)}; }}},
      {"ceil", {1, [](Numbers x) { return Number{std::ceil(x[0].value)}; }}},
      {"round", {1, [](Numbers x) { return Number{std::nearbyint(x[0].value)}; }}},
  };
  name.remove_prefix(name.rfind('.') + 1);
  if (name.starts_with('_')) name.remove_prefix(1);
  if (name.starts_with("sym_")) name.remove_prefix(4);
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

}  // namespace ckpt::train
