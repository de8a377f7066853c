#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include "metrics.h"
#include "run/saved_run.h"

namespace ckpt::train {

/// All that a run shows: on the terminal, and in its log, metrics and TensorBoard files.
class Reporter {
 public:
  /// On all ranks but the first it is silent.
  Reporter(bool speaks, bool json) : speaks_(speaks), json_(json) {}

  /// Starts the files, and cuts from them what came after `progress`.
  void open(const std::filesystem::path& folder, const Progress& progress);
  /// Lets `file` write, and leaves alone the record of any run in the folder.
  void open_without_run(const std::filesystem::path& folder);
  /// Does nothing before either of those.
  void file(const std::string& name, std::string_view content) const;
  /// Where `file` writes, or empty if it does not.
  const std::filesystem::path& folder() const { return folder_; }

  void log(const std::string& line);
  /// It does not throw.
  void log_last_words(const std::string& line);
  /// These two log it too.
  void say(const std::string& line);
  void warn(const std::string& line);

  struct Position {
    std::string phase;
    std::int64_t done = 0;
    std::int64_t total = 0;
    /// Of `done`'s units: how many samples each is, and how many come after `total`.
    std::int64_t unit_samples = 1;
    std::int64_t later = 0;
  };
  /// Starts measuring the rate anew.
  void begin(const Position& position);
  /// Shows the progress now and then. `loss`, if any, is called only then.
  void advance(std::int64_t done, const std::function<double()>& loss = {});

  void scalars(std::int64_t step, const Metrics& scalars);
  /// A record on standard output, and a line of metrics.jsonl.
  void record(const Metrics& metrics);

 private:
  using Clock = std::chrono::steady_clock;

  struct Appended {
    void open(std::filesystem::path name);
    void add(std::string_view bytes);

    std::filesystem::path path;
    std::ofstream stream;
  };

  bool speaks_;
  bool json_;
  std::filesystem::path folder_;
  std::string early_log_;
  Appended log_;
  Appended metrics_;
  Appended events_;
  Position position_;
  Clock::time_point began_;
  Clock::time_point next_bar_;
  Clock::time_point next_line_;
};

}  // namespace ckpt::train
