#include "formats/pickle_reader.h"

#include <bit>
#include <charconv>
#include <deque>
#include <unordered_map>

#include "core/fail.h"
#include "formats/pickle_builtins.h"
#include "formats/pickle_opcodes.h"

namespace ckpt::pickle {
namespace {

using Form = Object::Form;
using Kind = Value::Kind;

constexpr std::string_view kGetattr = "builtins.getattr";

bool is_getattr(Value value) {
  const Global* global = value.global();
  return global != nullptr && global->name == "getattr" && global->qualified() == kGetattr;
}

/// Some releases of Python spell an enum member `getattr(Class, "NAME")`, which runs nothing.
bool names_constant(std::span<const Value> arguments) {
  return arguments.size() == 2 && arguments[0].global() != nullptr && arguments[1].is_string() &&
         !arguments[1].text().empty() &&
         std::isupper(static_cast<unsigned char>(arguments[1].text().front())) != 0;
}

bool is_name(Value value) {
  constexpr std::size_t kLongestName = 4096;
  return value.is_string() && value.text().size() <= kLongestName &&
         value.text().find('\n') == std::string_view::npos;
}

class Reader {
 public:
  Reader(ByteReader& in, Arena& arena, Dialect& dialect, std::set<std::string>& globals)
      : in_(in), start_(in.position()), arena_(arena), dialect_(dialect), globals_(globals) {}

  Value run() {
    while (true) {
      const auto op = in_.take<Op>();
      if (op == Op::stop) break;
      execute(op);
    }
    earn();
    if (free_getattrs_ > 0) globals_.emplace(kGetattr);
    return pop();
  }

 private:
  void execute(Op op) {
    switch (op) {
      case Op::proto: return check_protocol(in_.take<std::uint8_t>());
      case Op::frame: return in_.skip(sizeof(std::uint64_t));
      case Op::stop:
      case Op::readonly_buffer: return;
      case Op::mark: return marks_.push_back(stack_.size());
      case Op::pop: return discard_top();
      case Op::pop_mark: return drop(marked());
      case Op::dup: return push(top());

      case Op::none: return push(Value());
      case Op::newtrue: return push(Value(true));
      case Op::newfalse: return push(Value(false));
      case Op::binint: return push(Value(std::int64_t{in_.take<std::int32_t>()}));
      case Op::binint1: return push(Value(std::int64_t{in_.take<std::uint8_t>()}));
      case Op::binint2: return push(Value(std::int64_t{in_.take<std::uint16_t>()}));
      case Op::long1: return push(integer_from_bytes(in_.take(in_.take<std::uint8_t>()), arena_));
      case Op::long4: return push(integer_from_bytes(in_.take(in_.take<std::uint32_t>()), arena_));
      case Op::text_int:
      case Op::text_long: return push(text_integer());
      case Op::binfloat:
        return push(Value(std::bit_cast<double>(__builtin_bswap64(in_.take<std::uint64_t>()))));
      case Op::text_float: return push(text_float());

      case Op::short_binstring: return push(text<std::uint8_t>(Kind::py2_string));
      case Op::binstring: return push(text<std::uint32_t>(Kind::py2_string));
      case Op::short_binunicode: return push(text<std::uint8_t>(Kind::string));
      case Op::binunicode: return push(text<std::uint32_t>(Kind::string));
      case Op::binunicode8: return push(text<std::uint64_t>(Kind::string));
      case Op::short_binbytes: return push(text<std::uint8_t>(Kind::bytes));
      case Op::binbytes: return push(text<std::uint32_t>(Kind::bytes));
      case Op::binbytes8: return push(text<std::uint64_t>(Kind::bytes));
      case Op::bytearray8:
        return push(arena_.call("__builtin__", "bytearray", {text<std::uint64_t>(Kind::bytes)}));

      case Op::empty_tuple: return make_tuple(last(0));
      case Op::tuple1: return make_tuple(last(1));
      case Op::tuple2: return make_tuple(last(2));
      case Op::tuple3: return make_tuple(last(3));
      case Op::tuple: return make_tuple(marked());
      case Op::empty_list: return push(arena_.object(Form::list));
      case Op::empty_dict: return push(arena_.object(Form::dict));
      case Op::empty_set: return push(arena_.object(Form::set));
      case Op::list: return append(marked_into(Form::list));
      case Op::dict: return set_items(marked_into(Form::dict));
      case Op::frozenset: return append(marked_into(Form::frozenset));
      case Op::append: return append(last(1));
      case Op::appends:
      case Op::additems: return append(marked());
      case Op::setitem: return set_items(last(2));
      case Op::setitems: return set_items(marked());

      case Op::binput: return remember(in_.take<std::uint8_t>());
      case Op::long_binput: return remember(in_.take<std::uint32_t>());
      case Op::memoize: return remember(memo_.size());
      case Op::binget: return recall(in_.take<std::uint8_t>());
      case Op::long_binget: return recall(in_.take<std::uint32_t>());

      case Op::global: return push(text_global());
      case Op::stack_global: return stack_global();
      case Op::reduce: return construct(Form::call);
      case Op::newobj: return construct(Form::instance);
      case Op::newobj_ex: return construct_with_keywords();
      case Op::inst: return construct_py2(text_global());
      case Op::obj: return construct_py2(std::nullopt);
      case Op::build: return build();
      case Op::binpersid: earn(); return push(dialect_.load_persistent(pop()));
    }
    const auto code = static_cast<char>(op);
    if (std::string_view("PSVgp").find(code) != std::string_view::npos) {
      fail(Fault::unsupported, "the pickle uses protocol 0; protocols 1 to 5 are read");
    }
    damaged(fmt::format("unknown opcode {:#04x}", static_cast<unsigned>(op)));
  }

  [[noreturn]] void damaged(std::string_view cause) const {
    fail(Fault::damaged, "damaged pickle at byte {}: {}", in_.position(), cause);
  }

  void earn() {
    dialect_.allowance.earn(in_.position() - start_ - earned_);
    earned_ = in_.position() - start_;
  }

  static void add_step(Object& object, Object::Step step) {
    if (object.steps.size() == limits::kObjectSteps) {
      fail(Fault::unsupported, "an object is given more than the limit of {} states",
           limits::kObjectSteps);
    }
    object.steps.push_back(step);
  }

  static void check_protocol(unsigned protocol) {
    if (protocol > 5) {
      fail(Fault::unsupported, "the pickle uses protocol {}; protocols 1 to 5 are read", protocol);
    }
  }

  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  void push(Value value) {
    free_getattrs_ += is_getattr(value) ? 1 : 0;
    stack_.push_back(value);
  }
  Value top() { return last(1).front(); }
  void drop(std::span<Value> values) { stack_.resize(stack_.size() - values.size()); }

  Value pop() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  std::span<Value> last(std::size_t count) {
    if (stack_.size() - floor() < count) damaged("too few values on the stack");
    return std::span(stack_).last(count);
  }

  /// Removes the latest mark, and returns the values above it.
  std::span<Value> marked() {
    if (marks_.empty()) damaged("a mark is missing");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return std::span(stack_).subspan(mark);
  }

  /// `marked`, with a new container beneath the values.
  std::span<Value> marked_into(Form form) {
    const auto count = std::ssize(marked());
    stack_.insert(stack_.end() - count, arena_.object(form));
    return last(count);
  }

  /// Lets `fill` move `values` into the object that lies beneath them on the stack.
  template <typename Fill>
  void fill_object_beneath(std::span<Value> values, Fill fill) {
    Object* object = last(values.size() + 1).front().object();
    if (object == nullptr) damaged("contents are added to a value that cannot have any");
    fill(*object);
    drop(values);
  }

  void append(std::span<Value> items) {
    fill_object_beneath(items, [&](Object& object) {
      object.items.insert(object.items.end(), items.begin(), items.end());
    });
  }

  void set_items(std::span<Value> pairs) {
    if (pairs.size() % 2 != 0) damaged("a key has no value");
    fill_object_beneath(pairs, [&](Object& object) {
      for (std::size_t i = 0; i < pairs.size(); i += 2) {
        object.entries.push_back({pairs[i], pairs[i + 1]});
      }
    });
  }

  void build() {
    const std::span<Value> state = last(1);
    fill_object_beneath(state, [&](Object& object) { add_step(object, {.value = state[0]}); });
  }

  /// A call whose result is dropped was made for its effect on its first argument.
  void discard_top() {
    if (stack_.size() == floor()) return drop(marked());
    const Value value = pop();
    const Object* call = value.object();
    if (call == nullptr || call->form != Form::call || call->arguments.tuple().empty()) return;
    if (Object* subject = call->arguments.tuple()[0].object()) {
      add_step(*subject, {false, value});
    }
  }

  void make_tuple(std::span<Value> items) {
    const Value tuple = arena_.tuple(items);
    drop(items);
    push(tuple);
  }

  void remember(std::size_t index) {
    // Writers count up from 0 or 1, so an index cannot outrun the bytes before it.
    constexpr std::size_t kSlack = 256;
    if (index > in_.position() - start_ + kSlack) damaged("a memo index is out of range");
    if (index == memo_.size()) return memo_.push_back(top());
    if (index > memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }

  void recall(std::size_t index) {
    if (index >= memo_.size() || memo_[index].is(Kind::none)) {
      damaged("a memo entry is used before it is set");
    }
    push(memo_[index]);
  }

  template <typename Length>
  Value text(Kind kind) {
    const auto size = in_.take<Length>();
    in_.require(size);
    if constexpr (sizeof(Length) > 1) {
      constexpr std::size_t kLongText = 512;
      if (size > kLongText) {
        const std::optional<Value> deferred =
            dialect_.defer({in_.position(), in_.position() + size}, kind);
        if (deferred) in_.skip(size);
        return deferred ? *deferred
                        : arena_.text(size, kind, [this](Buffer out) { in_.take_into(out); });
      }
    }
    return arena_.text(in_.take(size), kind);
  }

  std::string line() {
    // Python's own limit on the digits of an integer; no name comes near it.
    constexpr std::size_t kLongestLine = 4302;
    std::string text;
    for (char c = in_.take<char>(); c != '\n'; c = in_.take<char>()) {
      if (text.size() == kLongestLine) damaged("a line does not end");
      text += c;
    }
    return text;
  }

  Value text_integer() {
    const std::string digits = line();
    if (digits == "00" || digits == "01") return Value(digits == "01");
    return integer_from_decimal(digits, arena_);
  }

  Value text_float() {
    const std::string text = line();
    double value = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      damaged("a float is not a number");
    }
    return Value(value);
  }

  Value global(std::string_view module, std::string_view name) {
    earn();
    dialect_.allowance.spend(module.size() + name.size());
    const Value value = arena_.global(module, name);
    // A dotted name reaches through whatever the module has imported, so it must not pass for one
    // of a submodule.
    const bool is_nested = name.find('.') != std::string_view::npos;
    if (is_getattr(value)) return value;
    globals_.insert(is_nested ? fmt::format("{}:{}", module, name) : value.global()->qualified());
    return value;
  }

  Value text_global() {
    const std::string module = line();
    return global(module, line());
  }

  void stack_global() {
    const Value name = pop();
    const Value module = pop();
    if (!is_name(name) || !is_name(module)) damaged("a global's name is not a name");
    push(global(module.text(), name.text()));
  }

  /// Before protocol 4, a nested class is spelled `getattr(Outer, "Inner")`.
  Value resolved(Value callable, int levels = 8) {
    const Object* call = callable.object();
    if (call == nullptr || levels == 0 || call->form != Form::call || !is_getattr(call->callable)) {
      return callable;
    }
    if (const auto known = nested_.find(call); known != nested_.end()) return known->second;
    const std::span<const Value> arguments = call->arguments.tuple();
    if (arguments.size() != 2 || !is_name(arguments[1]) ||
        arguments[1].text().find('.') != std::string_view::npos) {
      return callable;
    }
    const Global* outer = resolved(arguments[0], levels - 1).global();
    if (outer == nullptr) return callable;
    const std::string name = fmt::format("{}.{}", outer->name, arguments[1].text());
    dialect_.allowance.spend(outer->module.size() + name.size());
    return nested_[call] = arena_.global(outer->module, name);
  }

  void construct(Form form) {
    earn();
    const Value arguments = pop();
    const Value callable = resolved(pop());
    if (!arguments.is(Kind::tuple)) damaged("a call's arguments are not a tuple");
    if (form == Form::call && is_getattr(callable) && names_constant(arguments.tuple()))
      --free_getattrs_;
    std::optional<Value> meaning;
    if (const Global* function = callable.global(); function != nullptr && form == Form::call) {
      meaning = interpret_builtin(*function, arguments, arena_, dialect_.allowance);
      if (!meaning) meaning = dialect_.interpret(*function, arguments);
    }
    push(meaning ? *meaning : arena_.object(form, callable, arguments));
  }

  void construct_with_keywords() {
    make_tuple(last(3));
    push(arena_.object(Form::call, arena_.global("copy_reg", "__newobj_ex__"), pop()));
  }

  /// Without `named`, the class is the first of the marked values.
  void construct_py2(std::optional<Value> named) {
    const std::span<Value> values = marked();
    if (named && is_getattr(*named)) ++free_getattrs_;
    if (!named && values.empty()) damaged("an instance has no class");
    const Value instance = arena_.object(Form::py2_instance, named ? *named : values[0],
                                         arena_.tuple(values.subspan(named ? 0 : 1)));
    drop(values);
    push(instance);
  }

  ByteReader& in_;
  std::uint64_t start_;
  /// The bytes that the allowance has been given for.
  std::uint64_t earned_ = 0;
  Arena& arena_;
  Dialect& dialect_;
  std::set<std::string>& globals_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;
  std::unordered_map<const Object*, Value> nested_;
  /// The times that `getattr` was on the stack for anything but a constant.
  std::size_t free_getattrs_ = 0;
};

}  // namespace

Value Dialect::load_persistent(Value /*id*/) {
  fail(Fault::unsupported, "the pickle refers to an object outside itself");
}

std::optional<Value> Dialect::defer(Range /*bytes*/, Value::Kind /*kind*/) { return std::nullopt; }

std::optional<Value> Dialect::interpret(const Global& /*function*/, Value /*arguments*/) {
  return std::nullopt;
}

Value read(ByteReader& in, Arena& arena, Dialect& dialect, std::set<std::string>& globals) {
  return Reader(in, arena, dialect, globals).run();
}

}  // namespace ckpt::pickle
