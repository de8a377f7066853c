#pragma once

#include <functional>
#include <optional>
#include <string>

namespace ckpt::train {

struct LaunchOptions {
  /// For the first two, 0 means that the option was not given.
  unsigned processes = 0;
  unsigned nodes = 0;
  unsigned node_rank = 0;
  std::string master_address;
  unsigned master_port = 0;
  unsigned retries = 0;
  unsigned timeout_seconds = 1800;
};

/// Where one process stands among those of a run.
struct Placement {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;
  std::string master_address = "127.0.0.1";
  int master_port = 29500;
  /// Whether it serves the rendezvous, and on which socket if that is bound already.
  bool serves = false;
  std::optional<int> listener;
  /// Whether torchrun serves it, so that it outlives an attempt.
  bool shares_store = false;
  /// How many starts came before this one.
  int attempt = 0;
  unsigned timeout_seconds = 0;
};

/// Runs `rank` in each process of this node, and returns the exit status. It must be called before
/// any thread is started, since it forks. Under torchrun there is nothing to start.
int launch(const LaunchOptions& options, const std::function<void(const Placement&)>& rank);

/// Until a rank calls this, it has nothing to save, and a signal to stop ends it at once.
void defer_stop_signals();

/// The signal that asked for a save and an exit, or 0.
int stop_signal();

/// What a rank throws when it has saved after that.
struct Stopped {};

/// Ends a rank from any of its threads, after the error that is being handled.
[[noreturn]] void exit_after_error();

}  // namespace ckpt::train
