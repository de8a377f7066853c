#include "program/expression.h"

#include <array>
#include <cctype>
#include <charconv>
#include <vector>

#include "ckpt/text.h"
#include "ckpt/tree.h"
#include "program/arithmetic.h"

namespace ckpt::train {
namespace {

struct Operator {
  std::string_view token;
  std::string_view function;
  int precedence;
};

constexpr int kNotPrecedence = 3;
constexpr int kPowerPrecedence = 7;
/// A token comes before those that it begins with.
constexpr auto kOperators = std::to_array<Operator>({
    {"or ", "or_", 1},
    {"and ", "and_", 2},
    {"==", "eq", 4},
    {"!=", "ne", 4},
    {"<=", "le", 4},
    {">=", "ge", 4},
    {"<", "lt", 4},
    {">", "gt", 4},
    {"+", "add", 5},
    {"-", "sub", 5},
    {"**", "pow", kPowerPrecedence},
    {"*", "mul", 6},
    {"//", "floordiv", 6},
    {"/", "truediv", 6},
    {"%", "mod", 6},
});

struct Unknown {};

class Parser {
 public:
  Parser(std::string_view text, const Variables& variables) : rest_(text), variables_(variables) {}

  double whole() {
    const Number result = expression(0);
    if (!accept("") || !rest_.empty()) throw Unknown();
    return result.value;
  }

 private:
  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw Unknown();
  }

  std::string until(char end) {
    const std::size_t length = rest_.find(end);
    if (length == std::string_view::npos) throw Unknown();
    std::string text(rest_.substr(0, length));
    rest_.remove_prefix(length + 1);
    return text;
  }

  static Number call(std::string_view name, const std::vector<Number>& operands) {
    const Arithmetic* function = find_arithmetic(name);
    if (function == nullptr || (function->arity != 0 && function->arity != operands.size())) {
      throw Unknown();
    }
    return function->apply(operands);
  }

  Number variable(const std::string& name) const {
    const std::optional<double> value = variables_(name);
    if (!value) throw Unknown();
    return {*value};
  }

  Number expression(int least_precedence) {
    constexpr int kMostDepth = 200;
    if (++depth_ > kMostDepth) throw Unknown();
    Number left = operand();
    while (const Operator* next = take_operator(least_precedence)) {
      const bool binds_right = next->precedence == kPowerPrecedence;
      left = call(next->function, {left, expression(next->precedence + (binds_right ? 0 : 1))});
    }
    --depth_;
    return left;
  }

  const Operator* take_operator(int least_precedence) {
    accept("");
    for (const Operator& each : kOperators) {
      if (!rest_.starts_with(each.token)) continue;
      return each.precedence >= least_precedence && accept(each.token) ? &each : nullptr;
    }
    return nullptr;
  }

  Number operand() {
    if (accept("not ")) return call("not", {expression(kNotPrecedence)});
    if (accept("-")) return call("neg", {expression(kPowerPrecedence)});
    if (accept("(") || accept("Integer(")) {
      const Number inner = expression(0);
      expect(")");
      return inner;
    }
    if (accept("Symbol('")) {
      const std::string name = until('\'');
      until(')');
      return variable(name);
    }
    if (accept("L")) return input_size();
    if (!rest_.empty() && std::isalpha(static_cast<unsigned char>(rest_.front())) != 0) {
      const std::string name = lower_case(until('('));
      std::vector<Number> operands{expression(0)};
      while (accept(",")) operands.push_back(expression(0));
      expect(")");
      return call(name, operands);
    }
    Number number;
    const auto parsed = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number.value);
    if (parsed.ec != std::errc()) throw Unknown();
    rest_.remove_prefix(parsed.ptr - rest_.data());
    return number;
  }

  Number input_size() {
    std::string name;
    while (accept("[")) {
      std::string key = until(']');
      std::erase(key, '\'');
      name = join_path(name, key);
    }
    expect(".size()[");
    return variable(name + ":" + until(']'));
  }

  std::string_view rest_;
  const Variables& variables_;
  int depth_ = 0;
};

}  // namespace

std::optional<double> evaluate_expression(std::string_view text, const Variables& variables) {
  try {
    return Parser(text, variables).whole();
  } catch (const Unknown&) {
    return std::nullopt;
  }
}

}  // namespace ckpt::train
