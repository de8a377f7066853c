#include "support/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ckpt/text.h"

namespace ckpt::cli {
namespace {

/// One long key should not push every other line's columns off the screen.
constexpr std::size_t kWidestColumn = 90;

/// fmt pads by the columns that text takes, so its padding tells the width.
std::size_t columns_of(std::string_view text) {
  return kWidestColumn - (fmt::formatted_size("{:<{}}", text, kWidestColumn) - text.size());
}

}  // namespace

Table::Table(std::vector<Cell> header) : has_header_(!header.empty()) {
  for (Cell& cell : header) cell.colour = Colour::dim;
  if (aligns_ && has_header_) add(header);
}

void Table::add(std::span<const Cell> cells) {
  if (aligns_) {
    std::vector<Held>& row = rows_.emplace_back();
    for (const Cell& cell : cells) {
      row.push_back({printable(cell.text), cell.colour, cell.is_number});
    }
    return;
  }
  line_.clear();
  for (const Cell& cell : cells) {
    append_printable(line_, cell.text);
    line_ += '\t';
  }
  line_.back() = '\n';
  print_output(line_);
}

void Table::print() {
  if (has_header_ && rows_.size() == 1) rows_.clear();
  std::vector<std::size_t> widths;
  for (const auto& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (i + 1 < row.size() || row[i].is_number) {
        widths[i] = std::max(widths[i], columns_of(row[i].text));
      }
    }
  }
  for (const auto& row : rows_) {
    line_.clear();
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], columns_of(row[i].text)), ' ');
      const std::string text = coloured(row[i].text, row[i].colour);
      line_ += row[i].is_number ? padding + text : text + padding;
      line_ += "  ";
    }
    line_.resize(line_.find_last_not_of(' ') + 1);
    print_output(line_ + '\n');
  }
  rows_.clear();
}

std::string figure(double value) { return std::isnan(value) ? "-" : fmt::format("{:.6g}", value); }

}  // namespace ckpt::cli
