#include "ops/scan.h"

#include "kernels/convert.h"
#include "kernels/reduce.h"

namespace ckpt {
namespace {

/// Where the order of the elements does not matter, the order they are stored in is the fastest.
SourcePtr values_in_order_of(const Tensor& tensor, const Tensor& model) {
  return model.is_contiguous() ? values(tensor) : values(tensor.permuted(model.storage_order()));
}

DType common_dtype(DType a, DType b) {
  const bool narrow = fits_float(a) && fits_float(b);
  if (is_complex(a)) return narrow ? DType::complex64 : DType::complex128;
  return narrow ? DType::float32 : DType::float64;
}

}  // namespace

bool Scan::comparable(DType a, DType b) {
  return a == b || (is_number(a) && is_number(b) && is_complex(a) == is_complex(b));
}

void Scan::add(const Tensor& tensor) {
  items_.push_back({values_in_order_of(tensor, tensor)});
  dtypes_.push_back(tensor.dtype);
}

void Scan::add(const Tensor& tensor, const Tensor& reference) {
  if (tensor.dtype != reference.dtype) {
    const DType common = common_dtype(tensor.dtype, reference.dtype);
    return add(cast(tensor, common, ""), cast(reference, common, ""));
  }
  add(tensor);
  items_.back().second = values_in_order_of(reference, tensor);
}

void Scan::add_bytes(SourcePtr bytes) {
  items_.push_back({std::move(bytes)});
  dtypes_.push_back(DType::uint8);
}

std::vector<Scan::Result> Scan::run(const RunOptions& run, const Pass::OnDamage& on_damage) && {
  const Pass pass(std::move(items_));
  std::vector<Result> spans(pass.span_count());
  const auto visit = [&](Span& span) {
    const DType dtype = dtypes_[span.item];
    Result result;
    while (const auto block = span.next()) {
      if (options_.non_finite) result.non_finite.add(count_non_finite(dtype, block->first));
      if (block->second.empty()) continue;
      if (options_.magnitudes || options_.tolerance) {
        result.distance.add(distance_of(dtype, block->second, block->first, options_.tolerance));
      } else {
        result.distance.count += count_unequal(dtype, block->second, block->first);
      }
    }
    spans[span.index] = result;
  };
  pass.run(run, visit, on_damage);
  return pass.sum_by_item(std::move(spans), [](Result& sum, const Result& next) {
    sum.non_finite.add(next.non_finite);
    sum.distance.add(next.distance);
  });
}

std::vector<Statistics> statistics(const std::vector<Tensor>& tensors, const RunOptions& run) {
  std::vector<Item> items;
  items.reserve(tensors.size());
  for (const Tensor& tensor : tensors) items.push_back({values_in_order_of(tensor, tensor)});
  const Pass pass(std::move(items));
  const auto add = [](Statistics& sum, const Statistics& next) {
    sum.finite.add(next.finite);
    sum.non_finite.add(next.non_finite);
  };
  std::vector<Statistics> spans(pass.span_count());
  pass.run(run, [&](Span& span) {
    Statistics sum;
    while (const auto block = span.next()) {
      add(sum, statistics_of(tensors[span.item].dtype, block->first));
    }
    spans[span.index] = sum;
  });
  return pass.sum_by_item(std::move(spans), add);
}

}  // namespace ckpt
