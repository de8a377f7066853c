#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace ckpt {

/// What went wrong, in the terms that a caller can act on.
enum class Fault {
  usage,        ///< The request is wrong or ambiguous.
  io,           ///< The system could not open, read or write a file.
  damaged,      ///< An input is cut short, corrupt or not a checkpoint.
  unsupported,  ///< An input is sound, but of a kind or a size that we do not handle.
  refused,      ///< The job could be done, but its result would probably be wrong.
};

/// The library's one exception. `what()` is one line that names the file and the cause.
/// It quotes keys as they are: pass it through `printable` before showing it.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message, std::vector<std::string> details = {})
      : std::runtime_error(message), fault_(fault), details_(std::move(details)) {}

  Fault fault() const { return fault_; }
  /// Further lines: the candidates to choose from, or the options that would help.
  const std::vector<std::string>& details() const { return details_; }

 private:
  Fault fault_;
  std::vector<std::string> details_;
};

}  // namespace ckpt
