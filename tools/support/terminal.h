#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "ckpt/error.h"

/// The two output streams. Whatever is shown here that came from a file is escaped first.
namespace ckpt::cli {

enum class Colour { plain, bold, dim, red, green, yellow, cyan };

void set_program_name(std::string name);

bool output_is_terminal();
/// `text` in a colour, if standard output takes colours.
std::string coloured(std::string_view text, Colour colour);

/// Buffered, and not escaped.
void print_output(std::string_view text);
/// Throws if standard output could not be written.
void flush_output();

/// One line on standard error each.
void print_summary(std::string_view text);
void print_warning(std::string_view text);
void print_error(const Error& error);

/// Whether standard error is a terminal that can show a bar.
bool shows_progress();
/// The bar leaves `figure_columns` to `figures`. Whatever is printed next erases it.
void draw_bar(double fraction, std::string_view figures, std::size_t figure_columns);

/// Draws on standard error once a pass has taken a moment. Empty if that is not a terminal.
std::function<void(std::uint64_t, std::uint64_t)> progress_bar();

}  // namespace ckpt::cli
