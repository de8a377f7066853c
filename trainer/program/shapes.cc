#include "program/shapes.h"

#include <cmath>

#include "core/fail.h"
#include "program/expression.h"

namespace ckpt::train {
namespace {

using Objection = std::optional<std::string>;
using Values = std::map<std::string, double>;

/// Tracing assumes that no dynamic size is 1, but PyTorch too runs the graph on one.
constexpr double kLeastTraced = 2;

Variables lookup_in(const Values& values) {
  return [&values](const std::string& name) {
    const auto found = values.find(name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  };
}

/// An input's size is a * symbol + b. This binds the symbol, or checks it if it is bound.
Objection bind(const Archive& archive, const std::string& expression, double size,
               Values& symbols) {
  if (const auto known = evaluate_expression(expression, lookup_in(symbols))) {
    return *known == size ? Objection() : fmt::format("{}, to agree with another size", *known);
  }
  std::string symbol;
  const auto at = [&](double value) {
    return evaluate_expression(expression, [&](const std::string& name) {
      symbol = name;
      return value;
    });
  };
  if (!at(0)) return std::nullopt;
  const double offset = *at(0);
  const double step = *at(1) - offset;
  const double value = symbols[symbol] = (size - offset) / step;
  if (value != std::floor(value)) return fmt::format("{} plus a multiple of {}", offset, step);
  const auto range = archive.ranges.find(symbol);
  if (range == archive.ranges.end()) return std::nullopt;
  const auto [least, most] = range->second;
  if (value > most) return fmt::format("at most {}", *at(most));
  if (value < least && least > kLeastTraced) return fmt::format("at least {}", *at(least));
  return std::nullopt;
}

Objection broken_guard(const Archive& archive, const std::vector<Shape>& shapes) {
  Values actual;
  Values traced;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Port& input = archive.inputs[i];
    std::string as_varargs = input.name;
    if (as_varargs.starts_with("args_")) as_varargs[4] = '.';
    for (const std::string& name : {input.name, "kwargs." + input.name, as_varargs}) {
      for (std::size_t dim = 0; dim < shapes[i].size(); ++dim) {
        const std::string key = fmt::format("{}:{}", name, dim);
        const double size = actual[key] = static_cast<double>(shapes[i][dim]);
        traced[key] = input.expressions[dim].empty() ? size : std::max(size, kLeastTraced);
      }
    }
  }
  for (const std::string& guard : archive.guards) {
    // These only record a choice among equivalent memory layouts.
    if (guard.ends_with(" != 1") && guard.find(" and ") == std::string::npos) continue;
    if (evaluate_expression(guard, lookup_in(actual)) == 0.0 &&
        evaluate_expression(guard, lookup_in(traced)) == 0.0) {
      return "it was traced on the condition that " + guard;
    }
  }
  return std::nullopt;
}

}  // namespace

Objection objection_to(const Archive& archive, const std::vector<Shape>& shapes) {
  Values symbols;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Port& input = archive.inputs[i];
    if (shapes[i].size() != input.example.size()) {
      return fmt::format("{} must have the dimensions of {}", input.name, to_string(input.example));
    }
    for (std::size_t dim = 0; dim < shapes[i].size(); ++dim) {
      Objection wanted;
      if (!input.expressions[dim].empty()) {
        wanted =
            bind(archive, input.expressions[dim], static_cast<double>(shapes[i][dim]), symbols);
      } else if (shapes[i][dim] != input.example[dim]) {
        wanted = fmt::format("{}, since it was exported as fixed", input.example[dim]);
      }
      if (wanted) return fmt::format("dimension {} of {} must be {}", dim, input.name, *wanted);
    }
  }
  return broken_guard(archive, shapes);
}

void check_shapes(const Archive& archive, const std::vector<Shape>& shapes) {
  const Objection objection = objection_to(archive, shapes);
  if (!objection) return;
  std::string given;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    given +=
        fmt::format("{}{} {}", i > 0 ? ", " : "", archive.inputs[i].name, to_string(shapes[i]));
  }
  throw Error(Fault::usage,
              fmt::format("{}: it cannot take {}: {}", archive.file, given, *objection),
              {"ckpt-export makes the batch size dynamic, and other sizes with --dynamic"});
}

std::vector<Shape> shapes_for_batch(const Archive& archive, std::int64_t size) {
  std::vector<Shape> shapes;
  for (const Port& input : archive.inputs) {
    shapes.push_back(input.example);
    if (!input.example.empty()) shapes.back().front() = size;
  }
  return shapes;
}

bool accepts_batch(const Archive& archive, std::int64_t size) {
  return !objection_to(archive, shapes_for_batch(archive, size));
}

std::int64_t nearest_batch(const Archive& archive, std::int64_t wanted) {
  if (archive.inputs.empty() || accepts_batch(archive, wanted)) return wanted;
  const Shape& example = archive.inputs.front().example;
  return example.empty() ? wanted : example.front();
}

}  // namespace ckpt::train
