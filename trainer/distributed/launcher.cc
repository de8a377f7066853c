#include "distributed/launcher.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <map>

#include "ckpt/text.h"
#include "core/fail.h"
#include "distributed/sockets.h"
#include "support/command.h"
#include "support/terminal.h"

namespace ckpt::train {
namespace {

constexpr int kBySignal = 128;

/// In memory that the launcher and its ranks share. One cause fails every rank, in words of its own
/// or as a lost connection, so only the first to fail speaks.
struct Outcome {
  std::atomic<bool> is_claimed = false;
  /// 0 until that rank has spoken.
  std::atomic<int> status = 0;
  /// Whether another try would fail the same way.
  std::atomic<bool> is_final = false;
};

Outcome own_outcome;
Outcome* outcome = &own_outcome;
std::atomic<int> received_signal = 0;
std::atomic<bool> defers_stop = true;

void on_stop_signal(int signal) {
  if (!defers_stop) ::_exit(kBySignal + signal);
  // A second Ctrl-C does not wait for the save.
  if (signal == SIGINT) std::signal(SIGINT, SIG_DFL);
  int none = 0;
  received_signal.compare_exchange_strong(none, signal);
}

int from_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::atoi(text);
}

Placement placement_by_torchrun(const LaunchOptions& options) {
  if (options.processes > 1 || options.nodes > 1 || options.retries > 0) {
    fail(Fault::usage,
         "RANK and WORLD_SIZE are set, so another launcher starts the ranks; leave "
         "out --nproc, --nnodes and --auto-retry");
  }
  Placement placement{.rank = from_environment("RANK", 0),
                      .ranks = from_environment("WORLD_SIZE", 1),
                      .local_rank = from_environment("LOCAL_RANK", 0),
                      .local_ranks = std::max(1, from_environment("LOCAL_WORLD_SIZE", 1)),
                      .attempt = from_environment("TORCHELASTIC_RESTART_COUNT", 0)};
  if (placement.rank < 0 || placement.rank >= placement.ranks) {
    fail(Fault::usage, "RANK must be less than WORLD_SIZE");
  }
  if (const char* address = std::getenv("MASTER_ADDR")) placement.master_address = address;
  placement.master_port = from_environment("MASTER_PORT", placement.master_port);
  const char* agent_serves = std::getenv("TORCHELASTIC_USE_AGENT_STORE");
  placement.shares_store = agent_serves != nullptr && std::string_view(agent_serves) == "True";
  placement.serves = placement.rank == 0 && !placement.shares_store;
  return placement;
}

/// That of this node's first rank.
Placement placement_by_options(const LaunchOptions& options) {
  const auto processes = static_cast<int>(std::max(1U, options.processes));
  const auto nodes = static_cast<int>(std::max(1U, options.nodes));
  if (static_cast<int>(options.node_rank) >= nodes) {
    fail(Fault::usage, "--node-rank must be less than --nnodes");
  }
  if (nodes > 1 && options.master_address.empty()) {
    fail(Fault::usage, "--nnodes needs --master-addr");
  }
  if (options.master_port > UINT16_MAX) fail(Fault::usage, "--master-port must be below 65536");
  Placement placement{.rank = static_cast<int>(options.node_rank) * processes,
                      .ranks = nodes * processes,
                      .local_ranks = processes,
                      .serves = options.node_rank == 0};
  if (!options.master_address.empty()) placement.master_address = options.master_address;
  if (options.master_port != 0 || nodes == 1) {
    placement.master_port = static_cast<int>(options.master_port);
  }
  return placement;
}

/// A run on one machine is not open to others.
Descriptor listen_if_local(Placement& placement) {
  if (placement.ranks == 1 || !placement.serves || !is_loopback(placement.master_address)) {
    return {};
  }
  Descriptor listener = listen_on(placement.master_address, placement.master_port);
  placement.listener = listener.fd();
  return listener;
}

/// Ends with `_exit`, since a failed rank's threads may be waiting for peers that never answer.
[[noreturn]] void be_rank(const Placement& placement,
                          const std::function<void(const Placement&)>& rank) {
  defers_stop = false;
  if (stop_signal() != 0) ::_exit(kBySignal + stop_signal());
  try {
    rank(placement);
    if (stop_signal() == 0) cli::flush_output();
  } catch (const Stopped&) {
    ::_exit(kBySignal + (stop_signal() != 0 ? stop_signal() : SIGTERM));
  } catch (...) {
    exit_after_error();
  }
  ::_exit(0);
}

class Node {
 public:
  Node(Placement first, const std::function<void(const Placement&)>& rank) {
    const Descriptor listener = listen_if_local(first);
    const pid_t launcher = ::getpid();
    for (int local = 0; local < first.local_ranks; ++local) {
      Placement placement = first;
      placement.rank += local;
      placement.local_rank = local;
      placement.serves = first.serves && local == 0;
      const pid_t child = ::fork();
      if (child < 0) fail_system("a rank", "start");
      if (child == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (::getppid() != launcher) ::_exit(cli::kTrouble);
        if (local > 0 && listener) ::close(listener.fd());
        be_rank(placement, rank);
      }
      ranks_[child] = placement.rank;
    }
  }

  /// Until all have ended. The first failure ends the others.
  int wait() {
    int worst = 0;
    bool has_passed_on_stop = false;
    int turns_since_failure = 0;
    while (!ranks_.empty()) {
      int state = 0;
      const pid_t child = ::waitpid(-1, &state, WNOHANG);
      if (stop_signal() != 0 && !std::exchange(has_passed_on_stop, true)) signal_all(SIGTERM);
      // A moment's grace shows whether the first to speak had only lost a peer that was killed.
      constexpr int kGraceTurns = 40;
      if (outcome->status != 0 && ++turns_since_failure > kGraceTurns) signal_all(SIGKILL);
      const auto ended = ranks_.extract(child);
      if (ended.empty()) {
        ::usleep(5000);
      } else if (WIFSIGNALED(state)) {
        report_death(ended.mapped(), WTERMSIG(state));
      } else {
        worst = std::max(worst, WEXITSTATUS(state));
        // A library may exit by itself.
        if (worst > 0 && worst < kBySignal && !outcome->is_claimed) outcome->status = worst;
      }
    }
    // A rank that stops before training begins leaves the others without a peer.
    if (outcome->status != 0 && (worst < kBySignal || stop_signal() == 0)) return outcome->status;
    return worst > kBySignal && stop_signal() != 0 ? kBySignal + stop_signal() : worst;
  }

 private:
  void signal_all(int signal) {
    has_killed_ = has_killed_ || signal == SIGKILL;
    for (const auto& rank : ranks_) ::kill(rank.first, signal);
  }

  void report_death(int rank, int signal) const {
    if (has_killed_) return;
    outcome->is_claimed = true;
    outcome->status = cli::kTrouble;
    cli::print_error(Error(Fault::io, fmt::format("rank {} died: {}", rank, ::strsignal(signal))));
  }

  std::map<pid_t, int> ranks_;
  bool has_killed_ = false;
};

}  // namespace

void defer_stop_signals() { defers_stop = true; }

int stop_signal() { return received_signal; }

void exit_after_error() {
  if (outcome->is_claimed.exchange(true)) {
    // The thread or the rank that came first is still speaking.
    while (outcome->status == 0) ::usleep(1000);
    ::_exit(outcome->status);
  }
  outcome->status = cli::guarded([]() -> cli::Status {
    try {
      throw;
    } catch (const Error& error) {
      outcome->is_final = error.fault() != Fault::io;
      throw;
    }
  });
  ::_exit(outcome->status);
}

int launch(const LaunchOptions& options, const std::function<void(const Placement&)>& rank) {
  std::signal(SIGTERM, on_stop_signal);
  std::signal(SIGINT, on_stop_signal);
  // Ctrl-C also ends the `tee` that a run writes to, which must not cost it its save.
  std::signal(SIGPIPE, on_stop_signal);
  // Under nohup it is ignored, and stays so.
  if (std::signal(SIGHUP, on_stop_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  const bool is_launched = std::getenv("RANK") != nullptr && std::getenv("WORLD_SIZE") != nullptr;
  Placement placement =
      is_launched ? placement_by_torchrun(options) : placement_by_options(options);
  placement.timeout_seconds = options.timeout_seconds;
  if (is_launched || (placement.local_ranks == 1 && options.retries == 0)) {
    [[maybe_unused]] const Descriptor listener = listen_if_local(placement);
    be_rank(placement, rank);
  }

  void* page =
      ::mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fail_system("memory", "map");
  for (;; ++placement.attempt) {
    outcome = new (page) Outcome;
    const int status = Node(placement, rank).wait();
    const auto retries_left = static_cast<int>(options.retries) - placement.attempt;
    if (outcome->status == 0 || outcome->is_final || retries_left == 0 || stop_signal() != 0) {
      return status;
    }
    cli::print_warning(
        fmt::format("starting again; {} left", counted(retries_left - 1, "more restart")));
    // The other nodes need a moment to notice, and to give up the old rendezvous.
    if (placement.ranks > placement.local_ranks) ::sleep(3);
  }
}

}  // namespace ckpt::train
