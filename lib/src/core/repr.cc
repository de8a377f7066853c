#include <fmt/format.h>

#include <algorithm>

#include "ckpt/tree.h"
#include "ckpt/value.h"
#include "core/bytes.h"
#include "core/numpy.h"

namespace ckpt {
namespace {

std::string real_text(double value) {
  std::string text = fmt::format("{}", value);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

std::string big_integer_text(std::string_view little_endian) {
  constexpr std::size_t kLongestSpelled = 512;
  if (little_endian.size() > kLongestSpelled) {
    return fmt::format("<an integer of {} bytes>", little_endian.size());
  }
  const bool negative = (little_endian.back() & 0x80) != 0;
  std::vector<std::uint32_t> limbs(little_endian.size() / 4 + 1, negative ? UINT32_MAX : 0);
  std::memcpy(limbs.data(), little_endian.data(), little_endian.size());
  if (negative) {
    bool carries = true;
    for (std::uint32_t& limb : limbs) {
      limb = ~limb + (carries ? 1 : 0);
      carries &= limb == 0;
    }
  }
  std::string digits;
  while (!limbs.empty()) {
    constexpr std::uint64_t kNineDigits = 1'000'000'000;
    std::uint64_t remainder = 0;
    for (auto limb = limbs.rbegin(); limb != limbs.rend(); ++limb) {
      remainder = remainder << 32 | *limb;
      *limb = static_cast<std::uint32_t>(remainder / kNineDigits);
      remainder %= kNineDigits;
    }
    digits.insert(0, fmt::format("{:09}", remainder));
    if (limbs.back() == 0) limbs.pop_back();
  }
  return digits.replace(0, digits.find_first_not_of('0'), negative ? "-" : "");
}

std::optional<std::string> numpy_scalar_text(Value value) {
  const auto scalar = numpy_scalar(value);
  if (!scalar || scalar->big_endian) return std::nullopt;
  const std::byte* data = scalar->bytes.data();
  switch (scalar->dtype) {
    case DType::float64: return real_text(load<double>(data));
    case DType::float32: return fmt::format("{}", load<float>(data));
    case DType::int64: return fmt::format("{}", load<std::int64_t>(data));
    case DType::int32: return fmt::format("{}", load<std::int32_t>(data));
    case DType::boolean: return load<std::uint8_t>(data) != 0 ? "True" : "False";
    default: return std::nullopt;
  }
}

class Printer {
 public:
  explicit Printer(std::size_t limit) : limit_(limit) {}

  std::string finish() && {
    if (!is_full()) return std::move(out_);
    std::size_t cut = limit_;
    while (cut > 0 && (out_[cut] & 0xC0) == 0x80) --cut;
    return out_.substr(0, cut) + "...";
  }

  void print(Value value) {
    // A value that holds itself may add just a byte at each level.
    constexpr std::size_t kDeepest = 100;
    if (is_full()) return;
    if (depth_ == kDeepest) return put("...");
    ++depth_;
    print_by_kind(value);
    --depth_;
  }

 private:
  void print_by_kind(Value value) {
    switch (value.kind()) {
      case Value::Kind::none: return put("None");
      case Value::Kind::boolean: return put(value.integer() != 0 ? "True" : "False");
      case Value::Kind::integer: return put(fmt::format_int(value.integer()).str());
      case Value::Kind::big_integer: return put(big_integer_text(value.text()));
      case Value::Kind::real: return put(real_text(value.real()));
      case Value::Kind::bytes: return put(fmt::format("<{} bytes>", value.text().size()));
      case Value::Kind::string:
      case Value::Kind::py2_string: return put(fmt::format("'{}'", value.text().substr(0, limit_)));
      case Value::Kind::tuple:
        return print_items("(", value.tuple(), value.tuple().size() == 1 ? ",)" : ")");
      case Value::Kind::global: return put(value.global()->qualified());
      case Value::Kind::object: return print_object(value);
      case Value::Kind::storage: return print_array("storage", as_tensor(*value.storage()));
      case Value::Kind::tensor: return print_array("tensor", value.tensor()->tensor);
    }
  }

  bool is_full() const { return out_.size() > limit_; }
  void put(std::string_view text) { out_ += text; }

  template <typename Array>
  void print_array(std::string_view kind, const Array& array) {
    put(fmt::format("{}({} {})", kind, name(array.dtype), to_string(array.shape)));
  }

  void print_items(std::string_view open, std::span<const Value> items, std::string_view close) {
    put(open);
    for (std::size_t i = 0; i < items.size() && !is_full(); ++i) {
      if (i > 0) put(", ");
      print(items[i]);
    }
    put(close);
  }

  void print_entries(std::span<const Object::Entry> entries) {
    put("{");
    for (std::size_t i = 0; i < entries.size() && !is_full(); ++i) {
      if (i > 0) put(", ");
      print(entries[i].key);
      put(": ");
      print(entries[i].value);
    }
    put("}");
  }

  void print_object(Value value) {
    const Object& object = *value.object();
    if (const auto array = numpy_array(value)) return print_array("array", *array);
    if (const auto text = numpy_scalar_text(value)) return put(*text);
    if (object.form == Object::Form::list) return print_items("[", object.items, "]");
    if (object.form == Object::Form::dict) return print_entries(object.entries);

    const std::span<const Value> arguments = object.arguments.tuple();
    std::vector<Value> shown(
        arguments.begin(),
        arguments.begin() + std::min(arguments.size(), limit_ - out_.size() + 1));
    if (!object.state().is(Value::Kind::none)) shown.push_back(object.state());
    put(object.class_name());
    print_items("(", shown,
                shown.empty() || object.items.size() + object.entries.size() == 0 ? "" : ", ");
    if (!object.items.empty()) print_items("[", object.items, "]");
    if (!object.entries.empty()) print_entries(object.entries);
    put(")");
  }

  std::size_t limit_;
  std::size_t depth_ = 0;
  std::string out_;
};

}  // namespace

std::string type_name(Value value) {
  switch (value.kind()) {
    case Value::Kind::none: return "NoneType";
    case Value::Kind::boolean: return "bool";
    case Value::Kind::integer:
    case Value::Kind::big_integer: return "int";
    case Value::Kind::real: return "float";
    case Value::Kind::string:
    case Value::Kind::py2_string: return "str";
    case Value::Kind::bytes: return "bytes";
    case Value::Kind::tuple: return "tuple";
    case Value::Kind::global: return "global";
    case Value::Kind::storage: return "torch.Storage";
    case Value::Kind::tensor: return "torch.Tensor";
    case Value::Kind::object: break;
  }
  if (numpy_array(value)) return "numpy.ndarray";
  if (const auto scalar = numpy_scalar(value)) return fmt::format("numpy.{}", name(scalar->dtype));
  return value.object()->class_name();
}

std::string repr(Value value, std::size_t limit) {
  Printer printer(limit);
  printer.print(value);
  return std::move(printer).finish();
}

}  // namespace ckpt
