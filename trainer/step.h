#pragma once

#include <functional>
#include <string_view>

#include "distributed/replicas.h"
#include "session.h"

namespace ckpt::train {

/// One optimizer step: the passes over its batches, the exchange between ranks, and the update.
class Step {
 public:
  explicit Step(Session& session);

  /// Moves the session's progress on. Returns whether any rank has been asked to stop.
  bool run(const std::vector<Batch>& batches);

  /// Every rank calls it. It adds the losses of the steps since the last call to the progress and
  /// to TensorBoard, and throws if one is not finite. Only this waits for the device.
  void settle();
  /// This rank's, for the progress bar.
  double latest_loss() const;

  /// If set, it is told of the end of each phase.
  std::function<void(std::string_view phase)> lap;

 private:
  struct Unsettled {
    std::int64_t samples = 0;
    double lr = 0;
    /// For each batch, its losses and its size.
    std::vector<std::pair<at::Tensor, std::int64_t>> losses;
  };
  /// The passes for one shape of batch, as a CUDA graph with the tensors that it reads and writes.
  struct Replay {
    std::function<void()> run;
    Batch batch;
    at::Tensor losses;
    std::vector<at::Tensor> gradients;
  };

  /// `share` is the batch's part of the step's samples. Returns the losses.
  at::Tensor passes(const Batch& batch, double share, bool is_last);
  at::Tensor replayed_passes(const Batch& batch);

  Session& session_;
  Forward forward_;
  Replicas replicas_;
  std::vector<at::Tensor> parameters_;
  std::vector<std::string> loss_names_;
  std::vector<Unsettled> unsettled_;
  at::Tensor latest_losses_;
  bool may_replay_;
  int rehearsals_ = 0;
  Replay replay_;
};

}  // namespace ckpt::train
