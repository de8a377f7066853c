#include "distributed/replicas.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>

namespace ckpt::train {
namespace {

/// The first bucket is small, so that sending starts early.
constexpr std::size_t kFirstBucketBytes = 1 << 20;
constexpr std::size_t kBucketBytes = 25 << 20;

class AfterGradient final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit AfterGradient(std::function<void()> action) : action_(std::move(action)) {}
  void operator()(const at::Tensor&) override { action_(); }

 private:
  std::function<void()> action_;
};

std::vector<at::Tensor> written_in(const Model& model) {
  std::vector<at::Tensor> tensors;
  for (const Weight& weight : model.weights()) {
    if (weight.is_written) tensors.push_back(weight.tensor);
  }
  return tensors;
}

}  // namespace

Broadcast::Broadcast(const std::vector<at::Tensor>& tensors) {
  std::size_t bytes = kBucketBytes;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    bytes += tensor.nbytes();
    if (bytes > kBucketBytes) {
      messages_.emplace_back();
      bytes = tensor.nbytes();
    }
    messages_.back().push_back(tensor.detach().as_strided({tensor.numel()}, {1}).view(at::kByte));
  }
}

void Broadcast::run(Group& group) const {
  if (group.size() == 1) return;
  for (const std::vector<at::Tensor>& views : messages_) {
    const at::Tensor flat = views.size() == 1 ? views.front() : at::cat(views);
    group.broadcast(flat);
    if (group.rank() == 0 || views.size() == 1) continue;
    std::vector<std::int64_t> sizes;
    sizes.reserve(views.size());
    for (const at::Tensor& view : views) sizes.push_back(view.numel());
    at::_foreach_copy_(views, flat.split_with_sizes(sizes));
  }
}

Replicas::Replicas(const Model& model, Group& group) : group_(group), buffers_(written_in(model)) {
  if (group.size() == 1) return;
  // Gradients come roughly in the reverse of the parameters' order.
  std::vector<at::Tensor> parameters = model.trained();
  std::ranges::reverse(parameters);
  std::size_t bytes = 0;
  for (const at::Tensor& parameter : parameters) {
    if (buckets_.empty() || parameter.dtype() != members_.back().parameter.dtype() ||
        bytes >= (buckets_.size() == 1 ? kFirstBucketBytes : kBucketBytes)) {
      buckets_.emplace_back();
      bytes = 0;
    }
    bytes += parameter.nbytes();
    buckets_.back().members.push_back(members_.size());
    torch::autograd::impl::set_post_acc_grad_hooks(
        parameter, std::make_unique<AfterGradient>([this, index = members_.size()] {
          if (is_last_backward_) mark_ready(members_[index]);
        }));
    members_.push_back({parameter, buckets_.size() - 1});
  }
  for (Bucket& bucket : buckets_) {
    // The fused kernels are slower on what is not aligned.
    const auto padded = [&](std::size_t index) {
      return (members_[index].parameter.numel() + 15) / 16 * 16;
    };
    std::int64_t size = 0;
    for (const std::size_t index : bucket.members) size += padded(index);
    bucket.flat = at::zeros({size}, members_[bucket.members.front()].parameter.options());
    std::int64_t offset = 0;
    for (const std::size_t index : bucket.members) {
      Member& member = members_[index];
      member.view =
          bucket.flat.as_strided(member.parameter.sizes(), member.parameter.strides(), offset);
      offset += padded(index);
    }
  }
  votes_ = at::zeros({std::ssize(members_) + 1}, at::kInt);
}

void Replicas::expect_last_backward() {
  is_last_backward_ = true;
  // An accumulator lives only in a graph that uses its parameter. Waiting for an unused one would
  // hold up its bucket, and all that follow it.
  for (Member& member : members_) {
    if (!torch::autograd::impl::try_get_grad_accumulator(member.parameter)) mark_ready(member);
  }
}

void Replicas::mark_ready(Member& member) {
  if (std::exchange(member.is_ready, true)) return;
  ++buckets_[member.bucket].ready;
  // Every rank must send them in the same order.
  while (waits_.size() < buckets_.size() &&
         buckets_[waits_.size()].ready == buckets_[waits_.size()].members.size()) {
    send(buckets_[waits_.size()]);
  }
}

void Replicas::send(const Bucket& bucket) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> views;
  std::vector<at::Tensor> gradients;
  for (const std::size_t index : bucket.members) {
    const Member& member = members_[index];
    const bool has_gradient = member.parameter.grad().defined();
    votes_.mutable_data_ptr<int>()[index] = has_gradient ? 1 : 0;
    if (has_gradient) {
      views.push_back(member.view);
      gradients.push_back(std::move(member.parameter.mutable_grad()));
      if (gradients.back().is_sparse()) gradients.back() = gradients.back().to_dense();
    } else {
      member.view.zero_();
    }
  }
  if (!views.empty()) at::_foreach_copy_(views, gradients);
  waits_.push_back(group_.start_sum(bucket.flat));
}

bool Replicas::finish_step(bool wants_to_stop) {
  if (group_.size() == 1) return wants_to_stop;
  for (Member& member : members_) mark_ready(member);
  int* votes = votes_.mutable_data_ptr<int>();
  votes[members_.size()] = wants_to_stop ? 1 : 0;
  waits_.push_back(group_.start_sum(votes_));
  buffers_.run(group_);
  for (const std::function<void()>& wait : std::exchange(waits_, {})) wait();

  for (std::size_t i = 0; i < members_.size(); ++i) {
    members_[i].is_ready = false;
    if (votes[i] > 0) members_[i].parameter.mutable_grad() = members_[i].view;
  }
  for (Bucket& bucket : buckets_) bucket.ready = 0;
  is_last_backward_ = false;
  return votes[members_.size()] > 0;
}

}  // namespace ckpt::train
