#pragma once

#include <future>

#include "session.h"

namespace ckpt::train {

/// Writes checkpoints while training goes on, one at a time.
class Saver {
 public:
  explicit Saver(Session& session) : session_(session) {}

  /// Every rank calls it. It returns once the state has been copied.
  void save(bool is_best = false) { begin(is_best, true); }
  /// The same at the end, where it needs no copy and returns once the file is written.
  void save_and_wait(bool is_best = false);
  /// Throws if a write has failed.
  void check();

 private:
  void begin(bool is_best, bool goes_on);
  void finish();
  Session& session_;
  std::future<void> writing_;
};

}  // namespace ckpt::train
