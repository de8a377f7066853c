#pragma once

#include <optional>
#include <set>
#include <string>

#include "ckpt/value.h"
#include "formats/allowance.h"
#include "formats/byte_reader.h"

namespace ckpt::pickle {

/// What a format that is built on pickle adds to it.
class Dialect {
 public:
  virtual ~Dialect() = default;
  virtual Value load_persistent(Value id);
  /// A stand-in for a long string that is to stay in the file, or nothing to have it read.
  virtual std::optional<Value> defer(Range bytes, Value::Kind kind);
  /// The value that a call stands for, or nothing to keep the call as an opaque object.
  virtual std::optional<Value> interpret(const Global& function, Value arguments);

  /// The reader earns it as it goes.
  Allowance allowance;
};

/// Reads one pickle as data, leaving `in` just after it, and adds the names of all classes and
/// functions that it mentions to `globals`.
Value read(ByteReader& in, Arena& arena, Dialect& dialect, std::set<std::string>& globals);

}  // namespace ckpt::pickle
