#include "ckpt/weights.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "ckpt/text.h"
#include "core/fail.h"
#include "core/state_dict.h"
#include "ops/alias_index.h"
#include "ops/comparison.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

using keys::has_word;

bool is_wrapper_name(std::string_view name) {
  return has_word(name, {" model", " state dict ", " ema ", " module ", " net", " params ",
                         " weights ", " teacher ", " student "});
}

/// Optimizer, scheduler, RNG and other bookkeeping.
bool is_training_state(std::string_view name, Value value) {
  if (param_groups_of(value) != nullptr) return true;
  return !has_word(name, {" model ", " ema "}) &&
         has_word(name, {" optimizer", " optimiser", " optim ", " schedul", " rng ", " random ",
                         " scaler ", " loops ", " criterion ", " hyper parameters ", " hparams "});
}

class Finder {
 public:
  std::vector<WeightSet> find(Value& root) && {
    if (!is_training_state("", root)) search(root, "", true);
    // Metrics are scalars, and may have dotted names too.
    const auto has_arrays = [](const WeightSet& set) {
      return std::ranges::any_of(
          set.tensors, [](const Entry& entry) { return !entry.node()->tensor.shape.empty(); });
    };
    if (std::ranges::any_of(sets_, has_arrays)) {
      std::erase_if(sets_, [&](const WeightSet& set) {
        return !has_arrays(set) && metadata_of(*set.slot) == nullptr;
      });
    }
    return std::move(sets_);
  }

 private:
  void search(Value& slot, const std::string& path, bool is_named) {
    if (std::ranges::find(ancestors_, slot.identity()) != ancestors_.end()) return;
    bool is_state_dict = is_module(slot) || (metadata_of(slot) != nullptr && is_container(slot));
    bool has_arrays = false;
    std::vector<std::pair<std::string, Value*>> containers;
    for_each_child(slot, [&](Value key, Value& child) {
      if (const TensorNode* node = child.tensor()) {
        if (node->tensor.dtype == DType::uint8 && key.is_string() &&
            key.text().find('.') == std::string_view::npos && has_word(key.text(), {" rng "})) {
          taken_.insert(&child);
        }
        is_state_dict =
            is_state_dict || (key.is_string() && key.text().find('.') != std::string_view::npos);
        has_arrays |= !node->tensor.shape.empty();
      } else if (is_container(child) && !is_module(slot)) {
        containers.emplace_back(key_text(key), &child);
      }
    });

    const std::size_t first = sets_.size();
    ancestors_.push_back(slot.identity());
    for (const auto& [key, child] : containers) {
      // A state dict's own containers, such as extra state, have dotted keys.
      const bool is_apart = !is_state_dict || key.find('.') == std::string::npos;
      if (!is_apart) continue;
      if (is_training_state(key, *child)) {
        taken_.insert(child);
      } else {
        const Object* inner = child->object();
        const bool has_keys = inner != nullptr && inner->items.empty();
        search(*child, join_path(path, key), has_keys && is_wrapper_name(key));
      }
    }
    ancestors_.pop_back();
    const bool is_innermost = sets_.size() == first;
    if (is_state_dict || (is_named && (is_innermost || (has_arrays && !ancestors_.empty())))) {
      add(slot, path, first);
    }
  }

  void add(Value& slot, const std::string& path, std::size_t position) {
    WeightSet set{path, &slot};
    walk(slot, [&](const Entry& entry) {
      if (entry.slot != &slot && taken_.contains(entry.slot)) return Walk::skip;
      if (entry.node() != nullptr) set.tensors.push_back(entry);
      return Walk::enter;
    });
    if (set.tensors.empty()) return;
    if (slot.tensor() != nullptr) set.tensors.front().path = '.';
    taken_.insert(&slot);
    sets_.insert(sets_.begin() + static_cast<std::ptrdiff_t>(position), std::move(set));
  }

  std::vector<WeightSet> sets_;
  std::vector<const void*> ancestors_;
  /// Values that belong to no enclosing set.
  std::unordered_set<const Value*> taken_;
};

bool are_equal(const WeightSet& a, const WeightSet& b, Sameness sameness, const RunOptions& run) {
  const Pairing pairing = pair_by_path(a.tensors, b.tensors);
  if (!pairing.removed.empty() || !pairing.added.empty()) return false;
  Comparison comparison({});
  for (const auto& [x, y] : pairing.pairs) {
    if (x->node()->tensor.shape != y->node()->tensor.shape) return false;
    if (sameness == Sameness::values && !are_aliases(*x->node(), *y->node())) {
      comparison.compare(x->path, *x->slot, *y->slot);
    }
  }
  return comparison.finish(run).empty();
}

}  // namespace

const Value* param_groups_of(Value value) {
  // An optimizer's state dict has few keys, and a model's is too long to search in passing.
  constexpr std::size_t kMostKeys = 16;
  Object* object = value.object();
  if (object == nullptr || object->entries.size() >= kMostKeys) return nullptr;
  return object->entries.empty() && !is_module(value) ? object->attribute("param_groups")
                                                      : object->find("param_groups");
}

std::vector<WeightSet> find_weight_sets(Value& root) { return Finder().find(root); }

WeightSet one_weight_set(const Checkpoint& checkpoint, const RunOptions& run, Sameness sameness) {
  std::vector<WeightSet> sets = find_weight_sets(checkpoint.root());
  if (sets.empty()) fail(Fault::usage, "{}: it holds no weights", checkpoint.name());
  if (!checkpoint.origin.selection.empty() && sets.front().path.empty()) {
    return std::move(sets.front());
  }
  const auto equals_first = [&](const WeightSet& set) {
    return are_equal(sets.front(), set, sameness, run);
  };
  if (std::all_of(sets.begin() + 1, sets.end(), equals_first)) return std::move(sets.front());

  std::vector<std::string> choices;
  for (const WeightSet& set : sets) {
    const std::string path = join_path(checkpoint.origin.selection, set.path);
    choices.push_back(fmt::format(
        "{}  ({})", shell_quoted(checkpoint.origin.file + ":" + (path.empty() ? "." : path)),
        counted(set.tensors.size(), "tensor")));
  }
  throw Error(Fault::usage,
              fmt::format("{}: it holds {} weight sets that differ; name one as CKPT:PATH",
                          checkpoint.name(), sets.size()),
              choices);
}

std::vector<std::string> keep_one_weight_set(Checkpoint& checkpoint, const RunOptions& run) {
  const WeightSet set = one_weight_set(checkpoint, run);
  const Value flat = checkpoint.arena().object(Object::Form::dict);
  for (const Entry& entry : set.tensors) {
    flat.object()->entries.push_back({checkpoint.arena().text(entry.path), *entry.slot});
  }

  std::unordered_set<const Value*> kept;
  std::unordered_set<std::string_view> ways_in;
  for (const Entry& entry : set.tensors) {
    kept.insert(entry.slot);
    keys::for_each_cut(entry.path,
                       [&](std::string_view prefix, std::string_view) { ways_in.insert(prefix); });
  }
  const std::string inside = set.path.empty() ? "" : set.path + ".";
  std::vector<std::string> left_out;
  walk(checkpoint.root(), [&](const Entry& entry) {
    const std::string prefix = entry.path + ".";
    const bool leads_in = entry.slot == &checkpoint.root() || inside.starts_with(prefix) ||
                          (prefix.starts_with(inside) &&
                           ways_in.contains(std::string_view(prefix).substr(inside.size())));
    if (leads_in && is_container(*entry.slot)) return Walk::enter;
    if (!kept.contains(entry.slot) && !is_module(*entry.slot)) left_out.push_back(entry.path);
    return Walk::skip;
  });
  checkpoint.root() = flat;
  return left_out;
}

std::string normalized_key(std::string_view key) {
  // These wrap submodules too, so they can stand anywhere. `module` is also an ordinary name.
  constexpr std::array<std::string_view, 5> kWrappers{"_orig_mod.", "_fsdp_wrapped_module.",
                                                      "_fpw_module.", "_checkpoint_wrapped_module.",
                                                      "_offload_wrapped_module."};
  std::string result;
  for (std::size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.')) {
    const std::string_view segment = key.substr(0, dot + 1);
    key.remove_prefix(dot + 1);
    const bool is_wrapper = segment.starts_with('_')
                                ? std::ranges::find(kWrappers, segment) != kWrappers.end()
                                : result.empty() && segment == "module.";
    if (!is_wrapper) result += segment;
  }
  return result.append(key);
}

std::vector<Entry> normalized(std::vector<Entry> tensors, const std::string& owner) {
  std::vector<std::string> keys;
  keys.reserve(tensors.size());
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<std::string_view, const Entry*> seen(tensors.size(), &memory);
  for (const Entry& entry : tensors) {
    const auto [other, is_new] =
        seen.try_emplace(keys.emplace_back(normalized_key(entry.path)), &entry);
    if (!is_new) {
      fail(Fault::usage, "{}: the keys {} and {} collide: both normalize to {}", owner,
           other->second->path, entry.path, keys.back());
    }
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = {std::move(keys[i]), 0, tensors[i].slot};
  }
  return tensors;
}

void wrap(Checkpoint& checkpoint, const std::string& key) {
  for (std::string_view rest = key; !rest.empty();) {
    const std::string_view innermost = keys::last_segment(rest);
    const Value outer = checkpoint.arena().object(Object::Form::dict);
    outer.object()->entries.push_back({checkpoint.arena().text(innermost), checkpoint.root()});
    checkpoint.root() = outer;
    rest = rest.substr(0, innermost.data() - rest.data());
  }
}

}  // namespace ckpt
