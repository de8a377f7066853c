#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <ostream>
#include <random>
#include <sstream>
#include <string>

#include "ckpt/error.h"
#include "io/temporaries.h"

namespace ckpt::test {

inline std::string testdata(const std::string& name) {
  return std::string(CKPT_TESTDATA "/") + name;
}

class TemporaryDirectory {
 public:
  TemporaryDirectory() : path_(std::filesystem::temp_directory_path() / "ckpt-test-XXXXXX") {
    REQUIRE(::mkdtemp(path_.data()) != nullptr);
  }
  ~TemporaryDirectory() { remove_tree(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  std::ptrdiff_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

 private:
  std::string path_;
};

inline std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline void write_file(const std::string& path, const std::string& bytes) {
  // Truncating a file would make ext4 flush it on close.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  /// From 0 to `most`.
  std::size_t up_to(std::size_t most) { return engine_() % (most + 1); }
  std::string bytes(std::size_t size) {
    std::string text(size, '\0');
    for (char& c : text) c = static_cast<char>(engine_());
    return text;
  }
  std::mt19937_64& engine() { return engine_; }

 private:
  std::mt19937_64 engine_;
};

template <typename Job>
std::optional<Error> error_of(Job job) {
  try {
    job();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

/// Whether `job` throws that kind of error, with `text` in its message.
template <typename Job>
bool fails_with(Fault fault, const std::string& text, Job job) {
  const std::optional<Error> error = error_of(job);
  const bool as_expected = error && error->fault() == fault &&
                           std::string(error->what()).find(text) != std::string::npos;
  if (error && !as_expected) MESSAGE("the error was: ", std::string(error->what()));
  return as_expected;
}

}  // namespace ckpt::test
