#include "run/reporter.h"

#include <fmt/chrono.h>

#include <cmath>

#include "ckpt/text.h"
#include "core/fail.h"
#include "distributed/launcher.h"
#include "io/output_file.h"
#include "run/events.h"
#include "support/json.h"
#include "support/table.h"

namespace ckpt::train {
namespace fs = std::filesystem;
namespace {

using namespace std::chrono_literals;

constexpr auto kBetweenBars = 100ms;
constexpr auto kBetweenLines = 30s;

bool is_count(const std::string& name) { return name == "epoch" || name == "global_step"; }

std::string lines_up_to(const fs::path& path, std::int64_t epoch) {
  std::string kept;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const cli::Json record = cli::Json::parse(line, nullptr, false);
    if (record.contains("epoch") && record["epoch"] <= epoch) kept += line + "\n";
  }
  return kept;
}

std::string dated(const std::string& line) {
  return fmt::format("{:%F %T} {}\n", fmt::localtime(std::time(nullptr)), printable(line));
}

std::string clock_text(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

void Reporter::Appended::open(fs::path name) {
  path = std::move(name);
  stream.open(path, std::ios::app | std::ios::binary);
  if (!stream) fail_system(path.string(), "open");
}

void Reporter::Appended::add(std::string_view bytes) {
  if (stream.is_open() && !(stream << bytes << std::flush)) fail_system(path.string(), "write");
}

void Reporter::open(const fs::path& folder, const Progress& progress) {
  if (!speaks_) return;
  folder_ = folder;
  log_.open(folder / "train.log");
  log_.add(early_log_);
  const fs::path metrics = folder / "metrics.jsonl";
  if (fs::exists(metrics)) write_file(metrics, lines_up_to(metrics, progress.epoch), true);
  metrics_.open(metrics);
  // TensorBoard reads the files in the order of their names.
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  events_.open(folder / fmt::format("events.out.tfevents.{:.6f}", now.count()));
  events_.add(opening_events(progress.global_step + 1));
}

void Reporter::open_without_run(const fs::path& folder) {
  if (speaks_) folder_ = folder;
}

void Reporter::file(const std::string& name, std::string_view content) const {
  if (folder_.empty()) return;
  fs::create_directories((folder_ / name).parent_path());
  write_file(folder_ / name, content, true);
}

void Reporter::log(const std::string& line) {
  if (log_.stream.is_open()) {
    log_.add(dated(line));
  } else {
    early_log_ += dated(line);
  }
}

void Reporter::log_last_words(const std::string& line) {
  log_.stream << dated("error: " + line.substr(0, line.find('\n'))) << std::flush;
}

void Reporter::say(const std::string& line) {
  if (!speaks_) return;
  cli::print_summary(line);
  log(line);
}

void Reporter::warn(const std::string& line) {
  if (!speaks_) return;
  cli::print_warning(line);
  log("warning: " + line);
}

void Reporter::begin(const Position& position) {
  position_ = position;
  began_ = Clock::now();
  next_line_ = began_ + kBetweenLines;
}

void Reporter::advance(std::int64_t done, const std::function<double()>& loss) {
  const Clock::time_point now = Clock::now();
  const bool draws = cli::shows_progress() && now >= next_bar_;
  if (!speaks_ || (!draws && now < next_line_)) return;
  const std::string shown_loss = loss ? "  loss " + cli::figure(loss()) : "";
  const double rate = static_cast<double>(done - position_.done) /
                      std::chrono::duration<double>(Clock::now() - began_).count();
  const std::string figures =
      fmt::format("{} {}/{}{}  {:.1f} samples/s  {} left", position_.phase, done, position_.total,
                  shown_loss, rate * static_cast<double>(position_.unit_samples),
                  clock_text(static_cast<double>(position_.total - done + position_.later) / rate));
  if (now >= next_line_) {
    next_line_ = now + kBetweenLines;
    cli::shows_progress() ? log(figures) : say(figures);
  }
  if (draws) {
    next_bar_ = now + kBetweenBars;
    cli::draw_bar(static_cast<double>(done) / static_cast<double>(position_.total), figures, 68);
  }
}

void Reporter::scalars(std::int64_t step, const Metrics& scalars) {
  if (events_.stream.is_open()) events_.add(scalar_event(step, scalars));
}

void Reporter::record(const Metrics& metrics) {
  if (!speaks_) return;
  cli::Json object;
  std::vector<std::string> fields;
  for (const auto& [name, value] : metrics) {
    object[name] = is_count(name) ? cli::Json(std::llround(value)) : cli::json_number(value);
    fields.push_back(name + "=" + (is_count(name) ? object[name].dump() : cli::figure(value)));
  }
  const std::string line = object.dump(-1, ' ', true, cli::Json::error_handler_t::replace) + "\n";
  metrics_.add(line);
  log(fmt::format("{}", fmt::join(fields, " ")));
  if (json_) {
    cli::print_output(line);
  } else {
    std::vector<cli::Cell> cells;
    cells.reserve(fields.size());
    for (const std::string& field : fields) cells.push_back({field});
    cli::Table table;
    table.add(cells);
    table.print();
  }
  try {
    cli::flush_output();
  } catch (const Error&) {
    // A closed pipe is a request to save and stop.
    if (stop_signal() == 0) throw;
  }
}

}  // namespace ckpt::train
