// The method `lora`: what each part of an adapter does to its tensor.

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "kernels/blended.h"
#include "ops/adapter_addends.h"
#include "ops/blending.h"
#include "ops/encodings.h"
#include "ops/keys.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

using Choice = Blending::Choice;
using Part = Adapter::Part;

/// What the adapters do to one weight set.
class SetFolder {
 public:
  SetFolder(Blending& blending, const Target& set)
      : blending_(blending), set_(set), groups_(alias_groups(set)), group_of_(set.keys.size()) {
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const std::size_t tensor : groups_[group]) group_of_[tensor] = group;
    }
    const std::string& spelled = set.set.tensors.front().path;
    if (spelled.ends_with(set.keys.front()))
      wrappers_ = spelled.substr(0, spelled.size() - set.keys.front().size());
  }

  void add(std::size_t input, const Adapter& adapter, const std::vector<const Part*>& parts,
           const AdapterPlacement& placement) {
    input_ = input;
    adapter_ = &adapter;
    addends_.begin(adapter, parts, placement);
    std::vector<std::size_t> counts(placement.routes.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      counts[placement.places[i].route] += add_part(*parts[i], placement.places[i]) ? 1 : 0;
    }
    for (std::size_t route = 0; route < counts.size(); ++route) {
      if (counts[route] == 0) continue;
      blending_.note_mapping(input, placement.routes[route].from, set_, placement.routes[route].to,
                             counts[route]);
    }
  }

  /// Reports what will change.
  void finish_plan() {
    BlendReport& report = blending_.report;
    for (const auto& [key, fold] : added_)
      report.blended.push_back(join_path(set_.set.path, wrappers_ + key));
    for (const auto& [tensor, value] : untied_) report.blended.push_back(set_.path_of(tensor));
    for (const auto& [group, fold] : folds_) {
      report.blended.push_back(set_.path_of(fold.tensor));
      for (const std::size_t alias : groups_[group]) {
        if (alias == fold.tensor || untied_.contains(alias)) continue;
        report.remarks.push_back(
            {"tied", set_.path_of(alias), "changes with " + set_.path_of(fold.tensor)});
      }
    }
  }

  void apply() {
    Arena& arena = blending_.first.arena();
    for (const auto& [tensor, value] : untied_) {
      Value& slot = *set_.set.tensors[tensor].slot;
      const Tensor data = result_of({.whole = value}, tensor_at(tensor), label(tensor));
      slot = arena.tensor(dressed_like(*slot.tensor(), {.tensor = data}));
    }
    std::vector<Replacement> replacements;
    for (const auto& [group, fold] : folds_) {
      replacements.push_back(
          {groups_[group], result_of(fold, tensor_at(fold.tensor), label(fold.tensor))});
      std::erase_if(replacements.back().group,
                    [&](std::size_t alias) { return untied_.contains(alias); });
    }
    replace_groups(blending_.succession, set_, replacements);
    // Last, since it moves the set's slots.
    for (const auto& [key, fold] : added_) {
      const Tensor data = result_of(fold, compacted(fold.whole.tensor()->tensor), key);
      set_.set.slot->object()->add(arena, wrappers_ + key, arena.tensor(data));
    }
  }

  /// Whether any pair of factors has found its place.
  bool has_product = false;

 private:
  struct Fold {
    /// The one of its aliases that an adapter named first.
    std::size_t tensor = 0;
    /// What an adapter saved in its place, or None.
    Value whole;
    std::vector<Tensor> addends;
    std::vector<Formula::Term> terms;
    /// The input that the last addend came from.
    std::size_t input = SIZE_MAX;
  };

  const Tensor& tensor_at(std::size_t tensor) const {
    return set_.set.tensors[tensor].node()->tensor;
  }
  std::string label(std::size_t tensor) const {
    return blending_.first.name() + ": " + set_.path_of(tensor);
  }
  static Tensor result_of(Fold fold, const Tensor& old, const std::string& label) {
    const Tensor start = fold.whole.tensor() != nullptr ? fold.whole.tensor()->tensor : old;
    if (fold.addends.empty())
      return cast(compacted(start, old.storage->location), old.dtype, label);
    fold.addends.insert(fold.addends.begin(), start);
    fold.terms.insert(fold.terms.begin(), Formula::Term());
    return blended({.terms = fold.terms}, fold.addends, old.dtype, label);
  }
  bool refuse(const Part& part, const std::string& why) {
    blending_.add_gap(part.own_key, fmt::format("in {}: {}", blending_.others[input_].name(), why));
    return false;
  }

  void keep_whole(Value& place, const Part& part) {
    if (place.tensor() != nullptr) {
      blending_.expect_equal(place, part.up, part.own_key,
                             "saved whole twice, with different values", true);
    }
    place = part.up;
  }

  bool add_new(const Part& part, const std::string& key) {
    const Value dict = *set_.set.slot;
    if (!blending_.options.new_modules) {
      return refuse(part, fmt::format("the base has no {}; --new-modules adds it", key));
    }
    if (is_module(dict) || dict.object() == nullptr || dict.object()->entries.empty()) {
      return refuse(part, "a module can be added only to a state dict");
    }
    keep_whole(added_[key].whole, part);
    blending_.report.remarks.push_back(
        {"added", join_path(set_.set.path, wrappers_ + key), describe(part.up)});
    return true;
  }

  bool add_whole(const Part& part, std::size_t tensor) {
    const Value old = *set_.set.tensors[tensor].slot;
    const Tensor& saved = part.up.tensor()->tensor;
    const bool is_reshaped = saved.shape != tensor_at(tensor).shape;
    if (is_floating(saved.dtype) != is_floating(tensor_at(tensor).dtype) ||
        (is_reshaped && !blending_.options.new_modules)) {
      return refuse(part, fmt::format("{}, but the base has {}{}", describe(part.up), describe(old),
                                      is_reshaped ? "; --new-modules replaces it" : ""));
    }
    const std::size_t group = group_of_[tensor];
    const bool unties = part.is_saved_module && groups_[group].size() > 1;
    keep_whole(
        unties ? untied_[tensor] : folds_.try_emplace(group, Fold{tensor}).first->second.whole,
        part);
    blending_.report.remarks.push_back(
        {"replaced", set_.path_of(tensor), describe(part.up) + (unties ? ", no longer tied" : "")});
    // A safetensors file leaves out a head that is tied to the embedding.
    const bool may_be_tied = part.is_saved_module && !set_.find("lm_head.weight") &&
                             keys::has_word(set_.keys[tensor], {" embed tokens ", " wte ",
                                                                " word embeddings ", " shared "});
    if (unties || may_be_tied) {
      blending_.report.warnings.push_back(fmt::format(
          "{} was trained apart from any weight tied to it, so check tie_word_embeddings",
          set_.path_of(tensor)));
    }
    return true;
  }

  bool add_part(const Part& part, const AdapterPlacement::Place& place) {
    if (!place.tensor) {
      if (part.kind == Part::Kind::whole && adapter_->has_config) return add_new(part, place.key);
      const auto added = added_.find(place.key);
      if (added == added_.end()) return refuse(part, "it has no target in the base");
      return add_product(part, place.key, added->second.whole, added->second);
    }
    const std::size_t tensor = *place.tensor;
    if (encoded_[tensor]) return refuse(part, place.key + " is quantized or not dense");
    if (part.kind == Part::Kind::whole) return add_whole(part, tensor);

    const auto [entry, is_new] = folds_.try_emplace(group_of_[tensor], Fold{tensor});
    Fold& fold = entry->second;
    if (fold.input == input_ && (fold.tensor == tensor || adapter_->ties_adapters)) {
      return refuse(part, "another of its modules is folded into " + set_.keys[fold.tensor]);
    }
    const Value old = fold.whole.tensor() != nullptr ? fold.whole : *set_.set.tensors[tensor].slot;
    const bool fits = add_product(part, place.key, old, fold);
    if (!fits && is_new) folds_.erase(entry);
    return fits;
  }

  bool add_product(const Part& part, const std::string& key, Value old, Fold& fold) {
    const std::optional<Tensor> addend = addends_.of(part, key, old.tensor()->tensor.shape);
    if (!addend || !is_floating(old.tensor()->tensor.dtype)) {
      return refuse(part, fmt::format("it does not fit {}, which is {}", key, describe(old)));
    }
    fold.input = input_;
    has_product = true;
    const BlendOptions& options = blending_.options;
    const double weight = part.scale * options.weights[input_] * options.scale.value_or(1);
    if (weight == 0) return true;
    fold.addends.push_back(*addend);
    fold.terms.push_back({weight});
    return true;
  }

  Blending& blending_;
  const Target& set_;
  std::vector<std::vector<std::size_t>> groups_;
  std::vector<std::size_t> group_of_;
  std::vector<bool> encoded_ = find_encoded(set_);
  Addends addends_{set_};
  /// By group, by tensor and by key.
  std::map<std::size_t, Fold> folds_;
  std::map<std::size_t, Value> untied_;
  std::map<std::string, Fold> added_;
  /// What an added key begins with, such as `module.`.
  std::string wrappers_;

  /// The adapter that is being added.
  std::size_t input_ = 0;
  const Adapter* adapter_ = nullptr;
};

/// A part that the options leave out by its own name is no evidence of where the rest belongs.
std::vector<bool> voters_of(Blending& blending, const Adapter& adapter) {
  std::vector<Choice> choices;
  for (const Part& part : adapter.parts) {
    choices.push_back(blending.choice([&] { return std::vector{part.own_key, part.key}; }));
  }
  const Choice mildest = std::ranges::min(choices);
  std::vector<bool> votes;
  votes.reserve(choices.size());
  for (const Choice choice : choices) votes.push_back(choice == mildest);
  return votes;
}

void add_placed(Blending& blending, std::size_t input, const Adapter& adapter, const Target& set,
                const AdapterPlacement& all, SetFolder& folder) {
  std::vector<const Part*> chosen;
  AdapterPlacement placement{all.routes};
  for (std::size_t i = 0; i < adapter.parts.size(); ++i) {
    const Part& part = adapter.parts[i];
    const AdapterPlacement::Place& place = all.places[i];
    const auto spell = [&] {
      std::vector<std::string> names;
      if (place.tensor) names = spellings_of(blending.first, set, *place.tensor);
      names.insert(names.end(), {part.own_key, part.key, place.key});
      return names;
    };
    if (blending.choice(spell) != Choice::taken) continue;
    chosen.push_back(&part);
    placement.places.push_back(place);
  }
  folder.add(input, adapter, chosen, placement);
}

/// An adapter goes into each weight set that has most of what the best one has.
void add_adapter(Blending& blending, std::size_t input, const Adapter& adapter,
                 std::deque<SetFolder>& folders) {
  const std::string owner = blending.others[input].name();
  const std::vector<bool> votes = voters_of(blending, adapter);
  std::vector<ShapedKey> keys;
  keys.reserve(adapter.parts.size());
  for (const Part& part : adapter.parts) keys.push_back({part.key});
  std::vector<std::pair<std::size_t, AdapterPlacement>> placements;
  for (std::size_t i = 0; i < blending.targets.size(); ++i) {
    const Target& set = blending.targets[i];
    const std::vector<Fit> stated = blending.stated_routes(keys, set);
    if (stated.empty()) placements.emplace_back(i, place_adapter(adapter, votes, set, {}, owner));
    for (const Fit& fit : stated)
      placements.emplace_back(i, place_adapter(adapter, votes, set, fit, owner));
  }
  std::size_t most = 0;
  for (const auto& [i, placement] : placements) most = std::max(most, placement.found);
  for (const auto& [i, placement] : placements) {
    const Target& set = blending.targets[i];
    if (most == 0 ? i == 0 : 2 * placement.found > most) {
      add_placed(blending, input, adapter, set, placement, folders[i]);
    } else {
      blending.report.warnings.push_back(
          fmt::format("{} does not fit {}, which stays as it is", owner, set.glob_for("")));
    }
  }
}

}  // namespace

void fold_adapters(Blending& blending) {
  std::deque<SetFolder> folders;
  for (const Target& set : blending.targets) folders.emplace_back(blending, set);
  for (std::size_t input = 0; input < blending.others.size(); ++input) {
    const Adapter adapter =
        read_adapter(blending.others[input], blending.options.scale.has_value(), blending.run);
    add_adapter(blending, input, adapter, folders);
  }
  for (SetFolder& folder : folders) folder.finish_plan();
  const bool has_product = std::ranges::any_of(folders, &SetFolder::has_product);
  const bool has_gap = std::ranges::count(blending.report.remarks, "gap", &Remark::kind) > 0;
  if (has_gap && !has_product) blending.report.blended.clear();
  if (!blending.may_proceed(
          "if the base has other names for these layers, ckpt-edit --rename can match them"))
    return;
  for (SetFolder& folder : folders) folder.apply();
}

}  // namespace ckpt
