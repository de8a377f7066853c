#pragma once

#include <functional>
#include <vector>

#include "distributed/group.h"
#include "model.h"

namespace ckpt::train {

/// Gives every rank rank 0's values of some dense tensors, a few large messages at a time.
class Broadcast {
 public:
  explicit Broadcast(const std::vector<at::Tensor>& tensors);
  void run(Group& group) const;

 private:
  /// Views of the tensors' bytes.
  std::vector<std::vector<at::Tensor>> messages_;
};

/// Keeps the ranks' copies of a model the same. Gradients are summed in buckets while the backward
/// pass goes on. c10d's Reducer would reorder its buckets after the first step, and with them the
/// rounding, so a resumed run would differ from an unbroken one.
class Replicas {
 public:
  Replicas(const Model& model, Group& group);
  Replicas(const Replicas&) = delete;
  Replicas& operator=(const Replicas&) = delete;

  /// Call it between a step's last forward pass and its backward pass.
  void expect_last_backward();

  /// Leaves in each parameter the sum of its gradients, or none if no rank has one, and in each
  /// buffer rank 0's value. Returns whether any rank `wants_to_stop`.
  bool finish_step(bool wants_to_stop);

 private:
  struct Bucket {
    at::Tensor flat;
    std::vector<std::size_t> members;
    std::size_t ready = 0;
  };
  struct Member {
    at::Tensor parameter;
    std::size_t bucket = 0;
    /// Its place in the bucket, with the parameter's strides.
    at::Tensor view;
    bool is_ready = false;
  };

  void mark_ready(Member& member);
  void send(const Bucket& bucket);

  Group& group_;
  Broadcast buffers_;
  std::vector<Member> members_;
  std::vector<Bucket> buckets_;
  bool is_last_backward_ = false;
  /// One for each bucket that is on its way.
  std::vector<std::function<void()>> waits_;
  /// For each member whether it has a gradient, and then the wish to stop.
  at::Tensor votes_;
};

}  // namespace ckpt::train
