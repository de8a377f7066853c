#include "kernels/blended.h"

#include <algorithm>

#include "core/fail.h"
#include "io/scratch.h"
#include "kernels/hash_tap.h"

namespace ckpt {
namespace {

/// With more operand bytes than this for each byte of the result, a read takes several steps.
constexpr std::size_t kMostShrinking = 6;
/// Shorter reads would be left out of a CRC's books, and read again.
constexpr std::size_t kLeastStep = 8192;

/// Its elements are real: a complex number is two of them.
class BlendedSource final : public Source {
 public:
  BlendedSource(Formula formula, const std::vector<Tensor>& operands, DType dtype,
                std::string label)
      : Source(operands.front().numel() * width(dtype)),
        formula_(std::move(formula)),
        dtype_(component(dtype)),
        label_(std::move(label)) {
    for (const Tensor& operand : operands) {
      inputs_.push_back(HashTap::on(values(operand)));
      dtypes_.push_back(component(operand.dtype));
      operand_bytes_ += width(dtypes_.back());
    }
  }

  void read(std::uint64_t offset, Buffer out) const override {
    if (out.empty()) {
      for (const SourcePtr& input : inputs_) input->read(0, out);
      return;
    }
    const std::size_t size = width(dtype_);
    const std::uint64_t first = offset / size;
    const std::size_t count = (offset + out.size() + size - 1) / size - first;
    if (count * size != out.size()) {
      const Scratch whole(count * size);
      read(first * size, whole.buffer());
      std::ranges::copy(whole.buffer().subspan(offset % size, out.size()), out.begin());
      return;
    }
    const std::size_t step =
        std::max<std::size_t>(kMostShrinking * out.size() / operand_bytes_ / kLeastStep, 1) *
        kLeastStep;
    for (std::size_t done = 0; done < count; done += step) {
      read_elements(first + done, out.subspan(done * size, std::min(step, count - done) * size));
    }
  }

  std::span<const SourcePtr> inputs() const override { return inputs_; }

  Access access() const override {
    Access all = Source::access();
    all.preferred_read = 0;
    const std::size_t size = width(dtype_);
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const std::uint64_t elements = inputs_[i]->access().preferred_read / width(dtypes_[i]);
      all.preferred_read = std::max<std::uint64_t>(
          all.preferred_read, elements * std::max(size, operand_bytes_ / kMostShrinking));
    }
    all.scratch_per_byte =
        (all.scratch_per_byte + 1) * std::min((operand_bytes_ + size - 1) / size, kMostShrinking);
    return all;
  }

 private:
  void read_elements(std::uint64_t first, Buffer out) const {
    const std::size_t count = out.size() / width(dtype_);
    // Each operand begins on a cache line.
    const std::size_t room = (count + 63) / 64 * 64;
    const Scratch scratch(room * operand_bytes_);
    std::vector<Operand> operands(inputs_.size());
    std::byte* next = scratch.buffer().data();
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const std::size_t size = width(dtypes_[i]);
      inputs_[i]->read(first * size, {next, count * size});
      operands[i] = {dtypes_[i], next};
      next += room * size;
    }
    if (!evaluate(formula_, operands, first, dtype_, out)) {
      fail(Fault::refused, "{}: a blended value would overflow {}", label_, name(dtype_));
    }
  }

  Formula formula_;
  DType dtype_;
  std::string label_;
  std::vector<SourcePtr> inputs_;
  std::vector<DType> dtypes_;
  /// Of one element of each.
  std::size_t operand_bytes_ = 0;
};

}  // namespace

Tensor blended(Formula formula, const std::vector<Tensor>& operands, DType dtype,
               std::string label) {
  return Tensor::over(
      std::make_shared<BlendedSource>(std::move(formula), operands, dtype, std::move(label)), dtype,
      operands.front().shape);
}

}  // namespace ckpt
