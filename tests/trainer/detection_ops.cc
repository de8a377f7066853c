// The parts of detection as PyTorch operators, so that Python can put them beside their oracles:
// in one process, with autograd, and on any device. The benchmarks use them too.

#include <ATen/ops/tensor.h>
#include <torch/library.h>

#include <string>
#include <vector>

#include "detection/assignment.h"
#include "detection/coco_figures.h"
#include "detection/set_loss.h"
#include "io/parallel.h"

namespace ckpt::train {
namespace {

/// [2, pairs]: rows and columns.
at::Tensor assign(const at::Tensor& costs) {
  std::vector<std::int64_t> indices;
  for (const Pair& pair :
       cheapest_assignment({costs.const_data_ptr<float>(), static_cast<int>(costs.size(0)),
                            static_cast<int>(costs.size(1)), costs.stride(0), costs.stride(1)})) {
    indices.insert(indices.end(), {pair.row, pair.column});
  }
  return at::tensor(indices).view({-1, 2}).t();
}

SetLossConfig loss_config(const std::string& name, const c10::Dict<std::string, double>& numbers) {
  return {name,
          {numbers.at("class_weight"), numbers.at("l1_weight"), numbers.at("giou_weight")},
          numbers.at("no_object_weight"),
          numbers.at("alpha"),
          numbers.at("gamma"),
          {numbers.at("class_cost"), numbers.at("l1_cost"), numbers.at("giou_cost")}};
}

/// The total as `loss`, and the terms with their set's number as a suffix.
c10::Dict<std::string, at::Tensor> loss(const std::vector<at::Tensor>& logits,
                                        const std::vector<at::Tensor>& boxes,
                                        const at::Tensor& target_boxes, const at::Tensor& labels,
                                        const std::vector<std::int64_t>& counts,
                                        const std::string& name,
                                        const c10::Dict<std::string, double>& numbers) {
  std::vector<QuerySet> sets;
  for (std::size_t set = 0; set < logits.size(); ++set) {
    sets.push_back({"_" + std::to_string(set), logits[set], boxes[set]});
  }
  c10::Dict<std::string, at::Tensor> terms;
  for (const auto& [term, value] :
       set_loss(sets, {target_boxes, labels, counts}, counts, loss_config(name, numbers))) {
    terms.insert(term, value);
  }
  return terms;
}

/// The annotations that the operators below use.
Coco coco;

std::int64_t read_annotations(const std::string& path) {
  coco = read_coco(path);
  return static_cast<std::int64_t>(coco.annotations.size());
}

/// A rank's rows are image index, category index, score, x, y, width and height.
std::vector<Detection> exchanged(const std::vector<at::Tensor>& ranks) {
  std::vector<std::string> shards;
  for (const at::Tensor& rank : ranks) {
    const auto rows = rank.accessor<float, 2>();
    std::vector<Detection> detections(rows.size(0));
    for (std::int64_t at = 0; at < rows.size(0); ++at) {
      const auto row = rows[at];
      detections[at] = {static_cast<std::uint32_t>(row[0]),
                        static_cast<std::uint32_t>(row[1]),
                        row[2],
                        {row[3], row[4], row[5], row[6]}};
    }
    shards.push_back(to_shard(detections));
  }
  return from_shards(coco, shards);
}

std::vector<double> evaluate(const std::vector<at::Tensor>& ranks) {
  const CocoFigures figures = coco_figures(coco, exchanged(ranks), thread_count({}));
  return {figures.begin(), figures.end()};
}

void write(const std::vector<at::Tensor>& ranks, const std::string& path) {
  write_predictions(path, coco, exchanged(ranks), thread_count({}));
}

}  // namespace

TORCH_LIBRARY(ckpt_detection, library) {
  library.def("assign", assign);
  library.def("loss", loss);
  library.def("read_annotations", read_annotations);
  library.def("evaluate", evaluate);
  library.def("write", write);
}

}  // namespace ckpt::train
