#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/terminal.h"

namespace ckpt::cli {

struct Cell {
  std::string_view text;
  Colour colour = Colour::plain;
  bool is_number = false;
};

/// Records on standard output: tab-separated as they come in a pipe, and on a terminal held back to
/// be aligned and coloured. Each cell is escaped.
class Table {
 public:
  /// The header is shown only on a terminal.
  explicit Table(std::vector<Cell> header = {});

  void add(std::span<const Cell> cells);
  void add(std::initializer_list<Cell> cells) { add({cells.begin(), cells.size()}); }
  void print();

 private:
  struct Held {
    std::string text;
    Colour colour;
    bool is_number;
  };

  bool aligns_ = output_is_terminal();
  bool has_header_;
  std::vector<std::vector<Held>> rows_;
  std::string line_;
};

/// Six significant digits, or `-` for NaN.
std::string figure(double value);

}  // namespace ckpt::cli
