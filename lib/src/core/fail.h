#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "ckpt/error.h"

namespace ckpt {

template <typename... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fault, fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `job`, and names `subject` in any error that does not name it already.
template <typename Job>
auto naming(std::string_view subject, Job&& job) {
  try {
    return job();
  } catch (const Error& error) {
    // A file in a directory names the directory too.
    const std::string_view message = error.what();
    if (message.starts_with(subject) &&
        (subject.ends_with('/') || message.find_first_of(":/", subject.size()) == subject.size())) {
      throw;
    }
    throw Error(error.fault(), fmt::format("{}: {}", subject, error.what()), error.details());
  }
}

}  // namespace ckpt
