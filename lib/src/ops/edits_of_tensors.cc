#include <algorithm>
#include <cmath>
#include <numeric>

#include "ckpt/limits.h"
#include "core/fail.h"
#include "kernels/adapt.h"
#include "ops/editor.h"

namespace ckpt::edits {
namespace {

/// Throws unless a tensor may be given this shape.
void check_size(const Shape& shape, DType dtype) {
  const auto count = element_count(shape);
  if (!count || shape.size() > limits::kDimensions ||
      *count * width(dtype) > limits::kExpandedBytes) {
    fail(Fault::usage, "the shape {} is past the limits", to_string(shape));
  }
}

void check_floating(const Tensor& tensor, const std::string& path) {
  if (!is_floating(tensor.dtype) || tensor.numel() == 0) {
    fail(Fault::usage, "{} is {} {}, and not a floating weight", path, name(tensor.dtype),
         to_string(tensor.shape));
  }
}

/// `1,5,-1` or `0:10`, as Python counts.
std::vector<std::int64_t> indices_in(const std::string& list, std::int64_t size,
                                     const std::string& path) {
  const auto resolve = [&](const std::string& text, std::int64_t most) {
    const std::int64_t index = integer(text);
    if (index < -size || index > most) {
      fail(Fault::usage, "index {} is out of range for {}, whose size there is {}", index, path,
           size);
    }
    return index < 0 ? index + size : index;
  };
  std::vector<std::int64_t> indices;
  for (const std::string& item : split_at(',', list)) {
    const std::vector<std::string> ends = split_at(':', item);
    if (ends.size() != 2) {
      indices.push_back(resolve(item, size - 1));
      continue;
    }
    const std::int64_t begin = ends[0].empty() ? 0 : resolve(ends[0], size);
    const std::int64_t end = ends[1].empty() ? size : resolve(ends[1], size);
    if (begin >= end) fail(Fault::usage, "the range {} is empty", item);
    for (std::int64_t index = begin; index < end; ++index) indices.push_back(index);
  }
  return indices;
}

void pad_with(Editor& editor, const Arguments& arguments, bool with_mean) {
  editor.change_tensors(arguments[0], [&](const Tensor& tensor, const std::string& path) {
    const std::size_t dim = dimension(arguments[1], tensor, path);
    Shape shape = tensor.shape;
    shape[dim] = integer(arguments[2], 1);
    check_size(shape, tensor.dtype);
    if (shape[dim] < tensor.shape[dim]) {
      fail(Fault::usage, "{} is {} already; --select makes it smaller", path,
           to_string(tensor.shape));
    }
    shape[dim] -= tensor.shape[dim];
    if (!with_mean) return concatenated({tensor, zeros(tensor.dtype, shape)}, dim);
    check_floating(tensor, path);
    Tensor means = mean_along(tensor, dim, path);
    means.shape = shape;
    means.strides[dim] = 0;
    return concatenated({tensor, means}, dim);
  });
}

/// `24` or `24x32`.
Grid grid_in(const std::string& text) {
  const std::vector<std::string> sides = split_at('x', text);
  if (sides.size() > 2) fail(Fault::usage, "'{}' is not a grid such as 24 or 24x32", text);
  const Grid grid{integer(sides.front(), 1), integer(sides.back(), 1)};
  check_size({grid.height, grid.width}, DType::float32);
  return grid;
}

Tensor resized_embedding(const Tensor& tensor, const std::string& path,
                         const std::vector<std::string>& grids, std::vector<Remark>& remarks) {
  check_floating(tensor, path);
  const std::size_t dims = tensor.shape.size();
  if (dims < 2 || dims > 4 || (dims > 2 && tensor.shape[0] != 1)) {
    fail(Fault::usage,
         "{} is {}, and not [1,tokens,width], [tokens,width] or [1,height,width,channels]", path,
         to_string(tensor.shape));
  }
  const std::int64_t channels = tensor.shape.back();
  const auto tokens = static_cast<std::int64_t>(tensor.numel()) / channels;
  const auto side = static_cast<std::int64_t>(std::sqrt(tokens));
  const Grid from = dims == 4           ? Grid{tensor.shape[1], tensor.shape[2]}
                    : grids.size() == 2 ? grid_in(grids.front())
                                        : Grid{side, side};
  const Grid to = grid_in(grids.back());
  const std::int64_t prefix = tokens - from.cells();
  // A class token, a distillation token and registers are never more.
  constexpr std::int64_t kMostGuessedPrefix = 9;
  if (prefix < 0 || (grids.size() == 1 && prefix > kMostGuessedPrefix)) {
    fail(Fault::usage,
         "the {} tokens of {} are not a {}x{} grid and a few more; give its grid as OLD:NEW, as in "
         "14x20:24x32",
         tokens, path, from.height, from.width);
  }
  check_size({prefix + to.cells(), channels}, tensor.dtype);
  remarks.push_back({"resized", path,
                     fmt::format("{}x{} -> {}x{} patches, and {} before them", from.height,
                                 from.width, to.height, to.width, prefix)});
  if (from.height == to.height && from.width == to.width) return compacted(tensor);
  const Tensor rows = reshaped(tensor, {tokens, channels});
  const Tensor all =
      concatenated({rows.narrowed(0, 0, prefix),
                    resampled(rows.narrowed(0, prefix, from.cells()), from, to, path)},
                   0);
  return dims == 2 ? all
                   : reshaped(all, dims == 3 ? Shape{1, all.shape[0], channels}
                                             : Shape{1, to.height, to.width, channels});
}

}  // namespace

void cast(Editor& editor, const Arguments& arguments) {
  if (cast_weights(editor.checkpoint, floating_dtype(arguments[0]), editor.report.remarks) == 0) {
    fail(Fault::usage, "it matches nothing: there is no floating weight");
  }
}

void select(Editor& editor, const Arguments& arguments) {
  editor.change_tensors(arguments[0], [&](const Tensor& tensor, const std::string& path) {
    const std::size_t dim = dimension(arguments[1], tensor, path);
    return index_selected(tensor, dim, indices_in(arguments[2], tensor.shape[dim], path));
  });
}

void pad(Editor& editor, const Arguments& arguments) { pad_with(editor, arguments, false); }

void pad_mean(Editor& editor, const Arguments& arguments) { pad_with(editor, arguments, true); }

void transpose(Editor& editor, const Arguments& arguments) {
  editor.change_tensors(arguments[0], [&](const Tensor& tensor, const std::string& path) {
    std::vector<std::size_t> order(tensor.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[dimension(arguments[1], tensor, path)],
              order[dimension(arguments[2], tensor, path)]);
    const Tensor view = tensor.permuted(order);
    return reshaped(view, view.shape);
  });
}

void reshape(Editor& editor, const Arguments& arguments) {
  std::string list = arguments[1];
  std::erase_if(list, [](char c) { return c == '[' || c == ']'; });
  Shape wanted;
  for (const std::string& size : list.empty() ? std::vector<std::string>() : split_at(',', list)) {
    wanted.push_back(integer(size, -1));
  }
  editor.change_tensors(arguments[0], [&](const Tensor& tensor, const std::string& path) {
    Shape shape = wanted;
    if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
      *free = 1;
      const std::uint64_t others = element_count(shape).value_or(0);
      *free = others == 0 ? -1 : static_cast<std::int64_t>(tensor.numel() / others);
    }
    if (element_count(shape) != tensor.numel() || shape.size() > limits::kDimensions) {
      fail(Fault::usage, "{} is {}, which cannot become {}", path, to_string(tensor.shape),
           to_string(wanted));
    }
    return reshaped(tensor, shape);
  });
}

void resize_pos_embed(Editor& editor, const Arguments& arguments) {
  const std::vector<std::string> grids = split_at(':', arguments[1]);
  if (grids.size() > 2) fail(Fault::usage, "'{}' is not NEW or OLD:NEW", arguments[1]);
  editor.change_tensors(arguments[0], [&](const Tensor& tensor, const std::string& path) {
    return resized_embedding(tensor, path, grids, editor.report.remarks);
  });
}

void in_channels(Editor& editor, const Arguments& arguments) {
  const std::int64_t channels = integer(arguments[1], 1);
  editor.change_tensors(arguments[0], [&](const Tensor& tensor, const std::string& path) {
    check_floating(tensor, path);
    if (tensor.shape.size() < 3) {
      fail(Fault::usage, "{} is {}, and not a convolution's weight", path, to_string(tensor.shape));
    }
    Shape shape = tensor.shape;
    shape[1] = channels;
    check_size(shape, tensor.dtype);
    return shape == tensor.shape ? compacted(tensor) : with_input_channels(tensor, channels, path);
  });
}

}  // namespace ckpt::edits
