#include "support/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

#include "ckpt/text.h"

namespace ckpt::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::string program_name;
std::string pending_output;
bool bar_is_drawn = false;

bool is_capable_terminal(int fd) {
  const char* term = std::getenv("TERM");
  return ::isatty(fd) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

bool takes_colour(int fd) {
  const char* no_colour = std::getenv("NO_COLOR");
  return is_capable_terminal(fd) && (no_colour == nullptr || *no_colour == '\0');
}

std::string in_colour(std::string_view text, Colour colour) {
  constexpr std::array kCodes{0, 1, 2, 31, 32, 33, 36};
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<std::size_t>(colour)), text);
}

void write_errors(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void erase_bar() {
  if (std::exchange(bar_is_drawn, false)) write_errors("\r\x1b[K");
}

/// A failure stays with the stream, for `flush_output` to report.
void write_pending() {
  erase_bar();
  std::fwrite(pending_output.data(), 1, pending_output.size(), stdout);
  std::fflush(stdout);
  pending_output.clear();
}

void print_line(std::string_view lead, Colour colour, std::string_view text) {
  write_pending();
  const bool colours = colour != Colour::plain && takes_colour(STDERR_FILENO);
  write_errors(fmt::format("{}{}\n", colours ? in_colour(lead, colour) : lead, printable(text)));
}

void draw_bytes(std::uint64_t done, std::uint64_t total, double seconds) {
  const double rate = static_cast<double>(done) / seconds;
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  draw_bar(fraction,
           fmt::format("{:3.0f}%  {} of {}  {}/s  {:.0f} s left", 100 * fraction, human_bytes(done),
                       human_bytes(total), human_bytes(static_cast<std::uint64_t>(rate)),
                       seconds / fraction - seconds),
           55);
}

}  // namespace

void set_program_name(std::string name) { program_name = std::move(name); }

bool output_is_terminal() { return ::isatty(STDOUT_FILENO) != 0; }

std::string coloured(std::string_view text, Colour colour) {
  static const bool colours = takes_colour(STDOUT_FILENO);
  return colours && colour != Colour::plain ? in_colour(text, colour) : std::string(text);
}

void print_output(std::string_view text) {
  constexpr std::size_t kBufferBytes = 64 << 10;
  pending_output += text;
  if (pending_output.size() >= kBufferBytes) write_pending();
}

void flush_output() {
  write_pending();
  if (std::ferror(stdout) != 0) throw Error(Fault::io, "cannot write to standard output");
}

void print_summary(std::string_view text) { print_line("", Colour::plain, text); }

void print_warning(std::string_view text) {
  print_line(program_name + ": warning: ", Colour::yellow, text);
}

void print_error(const Error& error) {
  print_line(program_name + ": ", Colour::red, error.what());
  for (const std::string& line : error.details()) print_line("  ", Colour::plain, line);
}

bool shows_progress() {
  static const bool shows = is_capable_terminal(STDERR_FILENO);
  return shows;
}

void draw_bar(double fraction, std::string_view figures, std::size_t figure_columns) {
  winsize window{};
  ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const std::size_t columns = window.ws_col > 0 ? window.ws_col : 80;
  const std::size_t cells =
      std::clamp(columns, figure_columns + 5, figure_columns + 35) - figure_columns;
  const auto filled = static_cast<std::size_t>(fraction * static_cast<double>(cells));
  const std::string line =
      fmt::format("[{:#<{}}{:-<{}}] {}", "", filled, "", cells - filled, figures);
  write_errors(fmt::format("\r{}\x1b[K", line.substr(0, columns - 1)));
  bar_is_drawn = true;
}

std::function<void(std::uint64_t, std::uint64_t)> progress_bar() {
  if (!shows_progress()) return {};
  return [](std::uint64_t done, std::uint64_t total) {
    using namespace std::chrono_literals;
    static std::optional<Clock::time_point> start;
    static Clock::time_point next_draw;
    const Clock::time_point now = Clock::now();
    if (done == total) {
      start.reset();
      erase_bar();
    } else if (!start) {
      start = now;
      next_draw = now + 100ms;
    } else if (now >= next_draw && done > 0) {
      next_draw = now + 100ms;
      draw_bytes(done, total, std::chrono::duration<double>(now - *start).count());
    }
  };
}

}  // namespace ckpt::cli
