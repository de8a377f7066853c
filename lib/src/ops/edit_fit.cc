#include <algorithm>
#include <unordered_map>

#include "ckpt/listing.h"
#include "ckpt/text.h"
#include "core/fail.h"
#include "ops/editor.h"
#include "ops/fits.h"
#include "ops/keys.h"

namespace ckpt::edits {
namespace {

/// Maps the keys of one weight set onto those of a model, a prefix at a time.
class Fitter {
 public:
  Fitter(const WeightSet& model, const std::vector<Keyed>& entries)
      : model_(model),
        entries_(entries),
        target_of_(entries.size()),
        is_taken_(model.tensors.size()) {
    for (const Keyed& entry : entries) keys_.push_back(normalized_key(entry.key));
    for (std::size_t i = 0; i < model.tensors.size(); ++i) index_.emplace(model.tensors[i].path, i);
    constexpr std::size_t kMostPrefixes = 32;
    while (rules_.size() < kMostPrefixes && add_rule()) {
    }
  }

  /// The entries that fit, under the model's keys.
  std::vector<Keyed> result(const std::string& set_path, std::vector<Remark>& remarks) const {
    const auto path_of = [&](const std::string& key) { return join_path(set_path, key); };
    for (const auto& [from, to] : rules_) {
      remarks.push_back({"fit", path_of(from + "*"), "-> " + to + "*"});
    }
    std::vector<Keyed> kept;
    Totals covered;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const Keyed& entry = entries_[i];
      const TensorNode* node = entry.value.tensor();
      const Entry* target = target_of_[i];
      if (node == nullptr) {
        kept.push_back({entry.is_weight ? renamed(entry.key) : entry.key, entry.value, entry.key,
                        entry.is_weight, entry.stored_key});
      } else if (target == nullptr) {
        remarks.push_back(
            {"unexpected", path_of(entry.key), "dropped: the model has no place for it"});
      } else if (const Shape& wanted = target->node()->tensor.shape; wanted != node->tensor.shape) {
        remarks.push_back(
            {"misshapen", path_of(entry.key),
             fmt::format("dropped: {}, but the model's {} is {}", to_string(node->tensor.shape),
                         target->path, to_string(wanted))});
      } else {
        kept.push_back({target->path, entry.value, entry.key});
        covered.add(*node);
      }
    }
    Totals all;
    for (std::size_t i = 0; i < is_taken_.size(); ++i) {
      const Entry& wanted = model_.tensors[i];
      all.add(*wanted.node());
      if (!is_taken_[i]) {
        remarks.push_back({"missing", path_of(wanted.path),
                           "the model has " + to_string(wanted.node()->tensor.shape)});
      }
    }
    const auto share = [](std::uint64_t part, std::uint64_t whole, std::string_view noun) {
      // Rounded down, so that only a whole cover reads 100%.
      const std::uint64_t tenths =
          whole == 0 ? 1000 : static_cast<std::uint64_t>(1000.0L * part / whole);
      return fmt::format("{} of {} ({}.{}%)", part, counted(whole, noun), tenths / 10, tenths % 10);
    };
    remarks.push_back({"coverage", set_path.empty() ? "." : set_path,
                       share(covered.tensors, all.tensors, "tensor") + ", " +
                           share(covered.parameters, all.parameters, "parameter")});
    return kept;
  }

  bool fits_anything() const { return !rules_.empty(); }

  std::string renamed(const std::string& raw) const {
    std::string key = normalized_key(raw);
    for (const auto& [from, to] : rules_) {
      if (key.starts_with(from)) return to + key.substr(from.size());
    }
    return key;
  }

 private:
  bool add_rule() {
    std::vector<ShapedKey> ours;
    std::vector<ShapedKey> theirs;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (is_open(i)) ours.push_back({keys_[i], &entries_[i].value.tensor()->tensor.shape});
    }
    for (std::size_t i = 0; i < is_taken_.size(); ++i) {
      if (!is_taken_[i]) {
        theirs.push_back({model_.tensors[i].path, &model_.tensors[i].node()->tensor.shape});
      }
    }
    std::vector<Fit> fits = best_fits(ours, theirs);
    // Among leftovers, a lone layer with the right shape is as likely chance as a match.
    const auto is_sure = [&](const Fit& fit) {
      return fit.from.empty() || fit.to.empty() || (fit.shapes > 2 && spans_layers(ours, fit.from));
    };
    if (!rules_.empty() && (fits.size() != 1 || !is_sure(fits.front()))) fits.clear();
    // Keys that the model has under the very same names are misshapen, and not unexpected.
    const auto is_named_alike = [&](const ShapedKey& key) {
      return index_.contains(key.key) && !is_taken_[index_.at(key.key)];
    };
    if (fits.empty() && std::ranges::none_of(ours, is_named_alike)) return false;
    if (fits.empty()) fits.emplace_back();
    const Fit& best = fits.front();
    if (fits.size() > 1) {
      std::vector<std::string> choices;
      choices.reserve(fits.size());
      for (const Fit& fit : fits) choices.push_back(fmt::format("{}* -> {}*", fit.from, fit.to));
      choices.resize(std::min<std::size_t>(choices.size(), 20));
      throw Error(Fault::refused,
                  "the keys fit in several ways; name a part of either side as CKPT:PATH, or "
                  "rename them first",
                  choices);
    }
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (!is_open(i) || !keys_[i].starts_with(best.from)) continue;
      const auto found = index_.find(std::string(best.to) + keys_[i].substr(best.from.size()));
      if (found == index_.end() || is_taken_[found->second]) continue;
      target_of_[i] = &model_.tensors[found->second];
      is_taken_[found->second] = true;
    }
    rules_.emplace_back(best.from, best.to);
    return true;
  }

  bool is_open(std::size_t entry) const {
    return entries_[entry].value.tensor() != nullptr && target_of_[entry] == nullptr;
  }

  const WeightSet& model_;
  const std::vector<Keyed>& entries_;
  std::vector<std::string> keys_;
  std::unordered_map<std::string_view, std::size_t> index_;
  std::vector<const Entry*> target_of_;
  std::vector<bool> is_taken_;
  std::vector<std::pair<std::string, std::string>> rules_;
};

}  // namespace

void fit(Editor& editor, const Arguments& arguments) {
  const Checkpoint model = open(arguments[0]);
  const WeightSet layout = one_weight_set(model, editor.run, Sameness::layout);
  std::vector<Keyed> before;
  std::optional<Fitter> fitter;
  const auto change = [&](const WeightSet& set, std::vector<Keyed>& entries) {
    before = entries;
    if (!fitter.emplace(layout, before).fits_anything()) return false;
    entries = fitter->result(set.path, editor.report.remarks);
    if (entries.size() != before.size() || layout.tensors.size() != set.tensors.size()) {
      editor.note_moved(set);
    }
    return true;
  };
  if (!editor.change_keys(change,
                          [&](const std::string& prefix) { return fitter->renamed(prefix); })) {
    fail(Fault::refused, "no key fits {}", model.name());
  }
}

}  // namespace ckpt::edits
