#pragma once

#include <future>

#include "session.h"

namespace ckpt::train {

/// Writes checkpoints while training goes on, one at a time.
class Saver {
 public:
  explicit Saver(Session& session) : session_(session) {}

  /// Every rank calls it. It returns once the state has been copied.
  void save(bool is_best = false);
  /// Throws if a write has failed.
  void check();
  /// The same, after waiting for the last one.
  void finish();

 private:
  Session& session_;
  std::future<void> writing_;
};

}  // namespace ckpt::train
