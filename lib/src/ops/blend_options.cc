#include <algorithm>
#include <array>
#include <cmath>

#include "ckpt/blend.h"
#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt {
namespace {

constexpr std::array<std::string_view, 7> kNames{"average", "slerp",     "task", "ties",
                                                 "dare",    "dare-ties", "lora"};

void settle_weights(BlendOptions& options, std::size_t inputs, bool has_base) {
  std::vector<double>& weights = options.weights;
  const std::size_t wanted = has_base ? inputs - 1 : inputs;
  if (weights.empty()) weights.assign(wanted, 1);
  if (options.method == BlendMethod::slerp && weights.size() == 1) {
    weights = {1 - weights.front(), weights.front()};
  }
  if (weights.size() != wanted) {
    fail(Fault::usage, "--weights has {}, but {} takes one for each input{}: {}",
         counted(weights.size(), "number"), name(options.method), has_base ? " after the base" : "",
         wanted);
  }
  double total = 0;
  double size = 0;
  for (const double weight : weights) {
    total += weight;
    size += std::abs(weight);
  }
  if (!std::isfinite(size)) fail(Fault::usage, "--weights must be finite");
  constexpr double kRoundingError = 1e-12;
  if (!has_base && std::abs(total) <= kRoundingError * size) {
    fail(Fault::usage, "--weights are divided by their sum, which must not be 0");
  }
}

}  // namespace

std::string_view name(BlendMethod method) { return kNames.at(static_cast<std::size_t>(method)); }

std::vector<std::string> blend_method_names() { return {kNames.begin(), kNames.end()}; }

BlendMethod blend_method_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail(Fault::usage, "{} is not a method of blending", name);
  return static_cast<BlendMethod>(found - kNames.begin());
}

BlendOptions with_defaults(BlendOptions options, std::size_t inputs) {
  const BlendMethod method = options.method;
  const bool has_base = method != BlendMethod::average && method != BlendMethod::slerp;
  const bool is_random = method == BlendMethod::dare || method == BlendMethod::dare_ties;
  const bool is_sparse = is_random || method == BlendMethod::ties;
  const auto allow = [&](bool is_given, bool applies, std::string_view option) {
    if (is_given && !applies) fail(Fault::usage, "{} has no meaning for {}", option, name(method));
  };
  allow(options.scale.has_value(), has_base, "--scale");
  allow(options.density.has_value(), is_sparse, "--density");
  allow(options.seed.has_value(), is_random, "--seed");
  allow(options.new_modules, method == BlendMethod::lora, "--new-modules");
  if (method == BlendMethod::slerp && inputs != 2) {
    fail(Fault::usage, "slerp takes two inputs, not {}", inputs);
  }
  if (has_base && inputs < 2) {
    fail(Fault::usage, "{} takes a base and at least one more input", name(method));
  }
  settle_weights(options, inputs, has_base);

  // For `lora` it matters whether a scale was given: it can stand in for a missing alpha.
  if (has_base && method != BlendMethod::lora) options.scale = options.scale.value_or(1);
  if (!std::isfinite(options.scale.value_or(1))) fail(Fault::usage, "--scale must be finite");
  if (is_random) options.seed = options.seed.value_or(0);
  if (is_sparse) {
    const double density = options.density.value_or(is_random ? 0.5 : 0.2);
    if (!(density > 0 && density <= 1)) {
      fail(Fault::usage, "--density must be above 0 and at most 1");
    }
    options.density = density;
  }
  return options;
}

}  // namespace ckpt
