#include "formats/pickle_builtins.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::pickle {
namespace {

std::span<const Value> sequence_items(Value value) {
  return value.object() != nullptr ? std::span<const Value>(value.object()->items) : value.tuple();
}

/// Python 2 passes the pairs as an argument.
std::optional<Value> ordered_dict_from_pairs(Value pairs, Arena& arena) {
  const std::span<const Value> items = sequence_items(pairs);
  const bool is_list = pairs.object() != nullptr && pairs.object()->form == Object::Form::list;
  const auto is_pair = [](Value item) { return sequence_items(item).size() == 2; };
  if (!is_list || !std::ranges::all_of(items, is_pair)) return std::nullopt;
  const Value result = arena.ordered_dict();
  for (const Value& pair : items) {
    result.object()->entries.push_back({sequence_items(pair)[0], sequence_items(pair)[1]});
  }
  return result;
}

}  // namespace

std::size_t latin1_size(std::string_view utf8) {
  std::size_t leads = 0;
  unsigned char highest = 0;
  for (const char c : utf8) {
    leads += static_cast<unsigned char>(c) >= 0xC0 ? 1 : 0;
    highest = std::max(highest, static_cast<unsigned char>(c));
  }
  if (highest > 0xC3 || 2 * leads > utf8.size()) {
    fail(Fault::damaged, "damaged pickle: bytes are spelled with characters beyond Latin-1");
  }
  return utf8.size() - leads;
}

void decode_latin1(std::string_view utf8, Buffer out) {
  // No branch depends on the data, since weights are as good as random.
  std::size_t done = 0;
  unsigned high_bits = 0;
  for (std::size_t at = 0; at < utf8.size() && done < out.size(); ++at) {
    const unsigned byte = static_cast<unsigned char>(utf8[at]);
    const unsigned is_lead = (byte + 0x40) >> 8;
    out[done] = static_cast<std::byte>(byte | high_bits);
    high_bits = (byte & is_lead) << 6;
    done += 1 - is_lead;
  }
}

Value integer_from_bytes(std::string_view bytes, Arena& arena) {
  const char sign = !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0';
  while (bytes.size() > 1 && bytes.back() == sign &&
         ((bytes[bytes.size() - 2] ^ sign) & 0x80) == 0) {
    bytes.remove_suffix(1);
  }
  if (bytes.size() > sizeof(std::int64_t)) return arena.text(bytes, Value::Kind::big_integer);
  std::string padded(bytes);
  padded.resize(sizeof(std::int64_t), sign);
  return Value(load<std::int64_t>(padded.data()));
}

Value integer_from_decimal(std::string_view digits, Arena& arena) {
  const bool negative = digits.starts_with('-');
  digits.remove_prefix(negative ? 1 : 0);
  if (digits.ends_with('L')) digits.remove_suffix(1);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    fail(Fault::damaged, "damaged pickle: an integer has other characters than digits");
  }
  std::string bytes(digits.size() / 2 + 2, '\0');
  while (!digits.empty()) {
    constexpr std::size_t kDigitsAtOnce = 16;
    std::int64_t carry = 0;
    std::int64_t scale = 1;
    for (const char digit : digits.substr(0, kDigitsAtOnce)) {
      carry = carry * 10 + (negative ? '0' - digit : digit - '0');
      scale *= 10;
      digits.remove_prefix(1);
    }
    for (char& byte : bytes) {
      carry += static_cast<unsigned char>(byte) * scale;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return integer_from_bytes(bytes, arena);
}

std::optional<Value> interpret_builtin(const Global& function, Value arguments, Arena& arena,
                                       Allowance& allowance) {
  const std::span<Value> args = arguments.tuple();
  if (function.module == "collections") {
    if (function.name == "OrderedDict" && args.size() == 1) {
      allowance.spend(sequence_items(args[0]).size_bytes());
      return ordered_dict_from_pairs(args[0], arena);
    }
  } else if (function.module == "_codecs") {
    if (function.name == "encode" && args.size() == 2 && args[0].is_string() &&
        args[1].equals("latin1")) {
      const std::string_view text = args[0].text();
      allowance.spend(text.size());
      return arena.text(latin1_size(text), Value::Kind::bytes,
                        [&](Buffer out) { decode_latin1(text, out); });
    }
  } else if (function.module == "__builtin__" || function.module == "builtins") {
    if (function.name == "bytes" && args.empty()) return arena.text("", Value::Kind::bytes);
    const Object* list = args.size() == 1 ? args[0].object() : nullptr;
    if ((function.name == "set" || function.name == "frozenset") && list != nullptr &&
        list->form == Object::Form::list) {
      allowance.spend(list->items.size() * sizeof(Value));
      const Value set =
          arena.object(function.name == "set" ? Object::Form::set : Object::Form::frozenset);
      set.object()->items = list->items;
      return set;
    }
  }
  return std::nullopt;
}

}  // namespace ckpt::pickle
