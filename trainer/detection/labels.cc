#include "detection/labels.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

/// The classes that a head needs if ids are its labels; nothing if they cannot be.
std::optional<std::int64_t> classes_for_ids(const Coco& coco) {
  const auto* least = std::get_if<std::int64_t>(&coco.categories.front().id.value);
  const auto* most = std::get_if<std::int64_t>(&coco.categories.back().id.value);
  if (most == nullptr || *least < 0 || *most > std::numeric_limits<std::int32_t>::max()) return {};
  return *most + 1;
}

[[noreturn]] void reject_head(const Coco& coco, std::int64_t width, const DetectionConfig& config) {
  const std::int64_t extra = config.loss.width_for(0);
  std::vector<std::string> hints{
      fmt::format("data.labels: contiguous needs a width of {}", coco.categories.size() + extra)};
  if (const auto classes = classes_for_ids(coco)) {
    hints.push_back(fmt::format("data.labels: id needs a width of {}", *classes + extra));
  }
  if (config.labels.empty() && width - extra > std::ssize(coco.categories)) {
    hints.emplace_back("state data.labels to use part of a wider head");
  }
  if (std::ranges::count(coco.annotations, 0U, &Annotation::category) == 0) {
    hints.push_back(fmt::format(
        "category {} has no objects; if it is only a parent, as Roboflow adds, remove it",
        as_json(coco.categories.front().id)));
  }
  hints.emplace_back(extra == 1 ? "that counts the last logit as no-object; a head with a sigmoid "
                                  "for each class needs another loss.name"
                                : "a head with a no-object logit needs loss.name: softmax");
  throw Error(Fault::usage,
              fmt::format("pred_logits has a width of {}, which does not fit these {} categories{}",
                          width, coco.categories.size(), extra == 1 ? " and no-object" : ""),
              hints);
}

bool uses_ids(const Coco& coco, std::optional<std::int64_t> head_width,
              const DetectionConfig& config) {
  const std::optional<std::int64_t> for_ids = classes_for_ids(coco);
  const bool is_told_ids = config.labels == "id";
  if (is_told_ids && !for_ids) {
    fail(Fault::usage, "data.labels: id needs category ids that are small integers from 0");
  }
  if (!head_width) return is_told_ids;
  const std::int64_t classes = *head_width - config.loss.width_for(0);
  const std::int64_t count = std::ssize(coco.categories);
  if (config.labels.empty()) {
    // A head that is merely wide enough may have been trained either way, but for this width.
    constexpr std::int64_t kCocoIds = 91;
    if (classes == count) return false;
    if (for_ids && (classes == *for_ids || (classes == kCocoIds && *for_ids < classes))) {
      return true;
    }
  } else if (classes >= (is_told_ids ? *for_ids : count)) {
    return is_told_ids;
  }
  reject_head(coco, *head_width, config);
}

}  // namespace

std::string labelling_for(const Coco& train, std::optional<std::int64_t> head_width,
                          const DetectionConfig& config) {
  if (train.categories.empty()) fail(Fault::usage, "it has no categories");
  return uses_ids(train, head_width, config) ? "id" : "contiguous";
}

std::vector<std::int64_t> training_labels(const Coco& train, const std::string& labelling) {
  std::vector<std::int64_t> labels(train.categories.size());
  std::iota(labels.begin(), labels.end(), 0);
  if (labelling == "id") {
    for (std::int64_t& label : labels) {
      label = std::get<std::int64_t>(train.categories[label].id.value);
    }
  }
  return labels;
}

std::vector<std::int64_t> validation_labels(const Coco& val, const Coco& train,
                                            const std::vector<std::int64_t>& labels) {
  std::vector<std::int64_t> found;
  for (const Category& category : val.categories) {
    const auto twin = std::ranges::lower_bound(train.categories, category.id, {}, &Category::id);
    const bool is_known = twin != train.categories.end() && twin->id == category.id;
    // Tools that export each split alone may number the same classes differently.
    if (is_known && !category.name.empty() && !twin->name.empty() &&
        lower_case(category.name) != lower_case(twin->name)) {
      fail(Fault::usage, R"(category {} is "{}" here, but "{}" in the training set)",
           as_json(category.id), category.name, twin->name);
    }
    found.push_back(is_known ? labels[twin - train.categories.begin()] : kNoLabel);
  }
  for (const Annotation& annotation : val.annotations) {
    if (found[annotation.category] == kNoLabel) {
      fail(Fault::usage, "category {} has objects here, but the training set does not list it",
           as_json(val.categories[annotation.category].id));
    }
  }
  return found;
}

}  // namespace ckpt::train
