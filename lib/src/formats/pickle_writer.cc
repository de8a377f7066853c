#include "formats/pickle_writer.h"

#include <bit>
#include <utility>

#include "ckpt/limits.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::pickle {
namespace {

using Form = Object::Form;
using Kind = Value::Kind;

/// Shorter text is cheaper to repeat than to look up.
bool is_worth_remembering(Value value) {
  constexpr std::size_t kShortText = 128;
  if (value.identity() == nullptr || value.global() != nullptr || value.storage() != nullptr) {
    return false;
  }
  return value.is_compound() || value.text().size() > kShortText;
}

}  // namespace

std::string Writer::dump(Value root) {
  write_op(Op::proto);
  out_ += '\x02';
  write(root);
  write_op(Op::stop);
  return std::move(out_);
}

void Writer::write(Value value) {
  if (!is_worth_remembering(value)) return write_fresh(value);
  if (recall(value)) return;
  // A cycle through a tuple or an argument is entered twice, so allow for more than the limit.
  if (++depth_ > 3 * limits::kNesting) {
    fail(Fault::unsupported, "values are nested too deep to write");
  }
  write_fresh(value);
  if (!value.is_compound()) memo_.emplace(value.identity(), remember());
  --depth_;
}

void Writer::write_fresh(Value value) {
  switch (value.kind()) {
    case Kind::none: return write_op(Op::none);
    case Kind::boolean: return write_op(value.integer() != 0 ? Op::newtrue : Op::newfalse);
    case Kind::integer: return write_integer(value.integer());
    case Kind::big_integer: return write_sized(value.text(), Op::long1, Op::long4);
    case Kind::real:
      write_op(Op::binfloat);
      return append(out_, __builtin_bswap64(std::bit_cast<std::uint64_t>(value.real())));
    case Kind::string: return write_string(value.text());
    case Kind::py2_string: return write_sized(value.text(), Op::short_binstring, Op::binstring);
    case Kind::bytes: return write_bytes(value.text());
    case Kind::tuple: return write_tuple(value);
    case Kind::global: return write_global(value.global()->module, value.global()->name);
    case Kind::object: return write_object(value);
    case Kind::storage: return write_storage(*value.storage());
    case Kind::tensor: write_tensor_call(*value.tensor()); finish_call(value, Op::reduce);
  }
}

void Writer::write_integer(std::int64_t value) {
  const auto put = [&]<typename Narrow>(Op op, Narrow narrow) {
    write_op(op);
    append(out_, narrow);
  };
  if (std::in_range<std::uint8_t>(value)) return put(Op::binint1, static_cast<std::uint8_t>(value));
  if (std::in_range<std::uint16_t>(value)) {
    return put(Op::binint2, static_cast<std::uint16_t>(value));
  }
  if (std::in_range<std::int32_t>(value)) return put(Op::binint, static_cast<std::int32_t>(value));
  put(Op::long1, std::uint8_t{sizeof value});
  append(out_, value);
}

void Writer::write_sized(std::string_view bytes, Op short_form, Op long_form) {
  write_counted(static_cast<std::uint32_t>(bytes.size()), short_form, long_form);
  out_ += bytes;
}

void Writer::write_counted(std::uint32_t count, Op short_form, Op long_form) {
  if (count <= UINT8_MAX) {
    write_op(short_form);
    append(out_, static_cast<std::uint8_t>(count));
  } else {
    write_op(long_form);
    append(out_, count);
  }
}

void Writer::write_string(std::string_view text) {
  if (text.size() > UINT32_MAX) {
    fail(Fault::unsupported, "a string of {} bytes is too long to write", text.size());
  }
  write_op(Op::binunicode);
  append(out_, static_cast<std::uint32_t>(text.size()));
  out_ += text;
}

void Writer::write_common_string(std::string_view text) {
  if (const auto known = common_strings_.find(text); known != common_strings_.end()) {
    return write_counted(known->second, Op::binget, Op::long_binget);
  }
  write_string(text);
  common_strings_.emplace(text, remember());
}

void Writer::write_bytes(std::string_view bytes) {
  std::string utf8;
  for (const char c : bytes) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x80) utf8 += static_cast<char>(0xC0 | byte >> 6);
    utf8 += static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte);
  }
  write_global("_codecs", "encode");
  write_string(utf8);
  write_common_string("latin1");
  write_op(Op::tuple2);
  write_op(Op::reduce);
}

void Writer::write_global(std::string_view module, std::string_view name) {
  if (const auto known = globals_.find({module, name}); known != globals_.end()) {
    return write_counted(known->second, Op::binget, Op::long_binget);
  }
  if (const std::size_t dot = name.rfind('.'); dot != std::string_view::npos) {
    // Before protocol 4 a global cannot name a nested class.
    write_global("__builtin__", "getattr");
    write_global(module, name.substr(0, dot));
    write_string(name.substr(dot + 1));
    write_op(Op::tuple2);
    write_op(Op::reduce);
  } else {
    write_op(Op::global);
    out_.append(module).append("\n").append(name).append("\n");
  }
  globals_.emplace(std::pair(module, name), remember());
}

void Writer::write_tuple(Value tuple) {
  if (tuple.tuple().empty()) return write_op(Op::empty_tuple);
  write_op(Op::mark);
  for (const Value& item : tuple.tuple()) write(item);
  if (memo_.contains(tuple.identity())) {
    write_op(Op::pop_mark);
    recall(tuple);
  } else {
    write_op(Op::tuple);
    memo_.emplace(tuple.identity(), remember());
  }
}

/// Makes the call that is on the stack, unless a cycle through its arguments has made it already.
bool Writer::finish_call(Value value, Op op) {
  const auto [known, is_new] = memo_.try_emplace(value.identity());
  if (is_new) {
    write_op(op);
    known->second = remember();
  } else {
    write_op(op == Op::obj ? Op::pop_mark : Op::pop);
    if (op != Op::obj) write_op(Op::pop);
    recall(value);
  }
  return is_new;
}

void Writer::write_object(Value value) {
  const Object& object = *value.object();
  Op op = Op::reduce;
  switch (object.form) {
    case Form::list: op = Op::empty_list; break;
    case Form::dict: op = Op::empty_dict; break;
    case Form::set:
    case Form::frozenset:
      write_global("__builtin__", object.form == Form::set ? "set" : "frozenset");
      write_op(Op::empty_list);
      write_contents(object);
      write_op(Op::tuple1);
      finish_call(value, Op::reduce);
      return;
    case Form::instance: op = Op::newobj; [[fallthrough]];
    case Form::call:
      write(object.callable);
      write(object.arguments);
      break;
    case Form::py2_instance:
      op = Op::obj;
      write_op(Op::mark);
      write(object.callable);
      for (const Value& argument : object.arguments.tuple()) write(argument);
  }
  if (finish_call(value, op)) write_contents(object);
}

void Writer::write_contents(const Object& object) {
  if (!object.items.empty()) {
    write_op(Op::mark);
    for (const Value& item : object.items) write(item);
    write_op(Op::appends);
  }
  if (!object.entries.empty()) {
    write_op(Op::mark);
    for (const Object::Entry& entry : object.entries) {
      write(entry.key);
      write(entry.value);
    }
    write_op(Op::setitems);
  }
  for (const Object::Step& step : object.steps) {
    write(step.value);
    write_op(step.is_state ? Op::build : Op::pop);
  }
}

std::uint32_t Writer::remember() {
  write_counted(memo_size_, Op::binput, Op::long_binput);
  return memo_size_++;
}

bool Writer::recall(Value value) {
  const auto known = memo_.find(value.identity());
  if (known != memo_.end()) write_counted(known->second, Op::binget, Op::long_binget);
  return known != memo_.end();
}

}  // namespace ckpt::pickle
