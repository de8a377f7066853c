#include "support/method_options.h"

#include <fmt/format.h>

#include <charconv>
#include <sstream>

namespace ckpt::cli {
namespace {

template <typename Number>
Number number(std::string_view option, std::string text) {
  text.erase(0, text.find_first_not_of(" +"));
  text.erase(text.find_last_not_of(' ') + 1);
  Number value{};
  const char* end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data(), end, value);
  if (read.ec != std::errc() || read.ptr != end) {
    throw Error(Fault::usage, fmt::format("{}: '{}' is not a{} number", option, text,
                                          std::is_integral_v<Number> ? " whole, positive" : ""));
  }
  return value;
}

}  // namespace

MethodOptions::MethodOptions(Command& command) {
  std::vector<std::string> names = blend_method_names();
  names.insert(names.begin(), "graft");
  command.choice("--method", names, method_, fmt::format("{}", fmt::join(names, ", ")));
  command.option("--weights", "W,...", weights_,
                 "One for each input of average or slerp; else one for each after BASE");
  command.option("--scale", "X", scale_, "Multiply all that is added to BASE");
  command.option("--density", "X", density_, "The share of changes kept (ties: 0.2, dare: 0.5)");
  command.option("--seed", "N", seed_, "Which changes dare drops (default: 0)");
  command.flag("--new-modules", new_modules_, "Let an adapter add or resize the modules it saved");
}

std::optional<BlendOptions> MethodOptions::blend() const {
  BlendOptions blend{.new_modules = new_modules_};
  for (const std::string& list : weights_) {
    std::istringstream numbers(list + ",");
    for (std::string weight; std::getline(numbers, weight, ',');) {
      blend.weights.push_back(number<double>("--weights", weight));
    }
  }
  if (!scale_.empty()) blend.scale = number<double>("--scale", scale_);
  if (!density_.empty()) blend.density = number<double>("--density", density_);
  if (!seed_.empty()) blend.seed = number<std::uint64_t>("--seed", seed_);
  if (method_.empty() || says_graft()) {
    if (blend == BlendOptions()) return std::nullopt;
    throw Error(
        Fault::usage,
        "--weights, --scale, --density, --seed and --new-modules need a --method that blends");
  }
  blend.method = blend_method_named(method_);
  return blend;
}

}  // namespace ckpt::cli
