#include "ops/comparison.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "ckpt/limits.h"
#include "core/fail.h"
#include "core/numpy.h"

namespace ckpt {
namespace {

using Kind = Change::Kind;

/// A special tensor's layout and scalar properties.
std::string form_of(const TensorNode& node) {
  if (!node.special) return "dense";
  return fmt::format("{} {}", name(node.special->layout), node.special->properties);
}

/// Tensors, storages and numpy arrays are all compared as tensors.
std::optional<TensorNode> as_array(Value value) {
  if (value.storage() != nullptr) return TensorNode{.tensor = as_tensor(*value.storage())};
  if (auto array = as_numpy_array(value)) return TensorNode{.tensor = *std::move(array)};
  return std::nullopt;
}

/// Equal for equal keys and set members.
std::string spelling(Value value) {
  constexpr std::size_t kLongest = 4096;
  return value.is_string() ? "'" + std::string(value.text()) : repr(value, kLongest);
}

std::vector<Entry> modules_in(Value& root) {
  std::vector<Entry> modules;
  walk(root, [&](const Entry& entry) {
    if (is_module(*entry.slot)) modules.push_back(entry);
    return Walk::enter;
  });
  return modules;
}

/// A module's public attributes and unsaved buffers. The private ones change with PyTorch's
/// version.
Object settings_of(Value module) {
  const Object& object = *module.object();
  std::set<const Value*> saved;
  for_each_child(module, [&](Value, const Value& child) { saved.insert(&child); });
  Object settings;
  for (const Object* group : {object.state().object(), object.attribute("_buffers")->object()}) {
    for (const Object::Entry& entry : group->entries) {
      if (!saved.contains(&entry.value) && !key_text(entry.key).starts_with('_')) {
        settings.entries.push_back(entry);
      }
    }
  }
  return settings;
}

std::vector<Value> sorted_members(const Object& set) {
  std::multimap<std::string, Value> by_spelling;
  for (const Value& member : set.items) by_spelling.emplace(spelling(member), member);
  std::vector<Value> members;
  for (const auto& [text, member] : by_spelling) members.push_back(member);
  return members;
}

}  // namespace

std::string describe(Value value) {
  const TensorNode* node = value.tensor();
  return node != nullptr
             ? fmt::format("{} {}", name(node->tensor.dtype), to_string(node->tensor.shape))
             : repr(value);
}

void Comparison::note(Change change) { certain_.push_back(std::move(change)); }

void Comparison::note_value(const std::string& path, Value before, Value after) {
  Change change{Kind::value, path, describe(before), describe(after)};
  // One object can differ in several of its arguments.
  if (certain_.empty() || certain_.back().path != path || certain_.back().before != change.before) {
    note(std::move(change));
  }
}

void Comparison::read_only(const std::string& path, const TensorNode& node) {
  const std::size_t first = scan_.size();
  for (const Tensor& part : parts(node)) scan_.add(part);
  pending_.push_back({path, {first, scan_.size()}, certain_.size()});
}

void Comparison::read_only(SourcePtr bytes) {
  if (pending_.empty() || !pending_.back().path.empty()) {
    pending_.push_back({"", {scan_.size(), 0}, certain_.size()});
  }
  scan_.add_bytes(std::move(bytes));
  pending_.back().results.end = scan_.size();
}

void Comparison::compare_tensors(const std::string& path, const TensorNode& before,
                                 const TensorNode& after) {
  const Tensor& a = before.tensor;
  const Tensor& b = after.tensor;
  const bool is_dense = !before.special && !after.special;
  const std::vector<Tensor> parts_a = is_dense ? std::vector<Tensor>() : parts(before);
  const std::vector<Tensor> parts_b = is_dense ? std::vector<Tensor>() : parts(after);
  const auto alike = [](const Tensor& x, const Tensor& y) {
    return x.shape == y.shape && Scan::comparable(x.dtype, y.dtype);
  };
  const bool same_form = is_dense || (form_of(before) == form_of(after) &&
                                      std::ranges::equal(parts_a, parts_b, alike));

  Pending pending{path, {scan_.size(), 0}, certain_.size()};
  if (a.shape != b.shape) {
    const auto side = [&](const Tensor& t) {
      return (a.dtype == b.dtype ? "" : std::string(name(t.dtype)) + " ") + to_string(t.shape);
    };
    note({Kind::shape, path, side(a), side(b)});
  } else if (a.dtype != b.dtype) {
    note({Kind::dtype, path, std::string(name(a.dtype)), std::string(name(b.dtype))});
  } else if (!same_form) {
    const auto side = [](const TensorNode& node, const std::vector<Tensor>& all) {
      return all.empty() || !node.special
                 ? form_of(node)
                 : fmt::format("{} holding {}", form_of(node), to_string(all.back().shape));
    };
    note({Kind::value, path, side(before, parts_a), side(after, parts_b)});
  }
  if (!same_form || !alike(a, b)) {
    if (options_.non_finite) read_only(path, after);
    return;
  }
  pending.is_certain = certain_.size() > pending.certain;
  pending.has_magnitudes = options_.magnitudes && is_dense && is_number(b.dtype);
  if (is_dense) scan_.add(b, a);
  pending.elements = is_dense ? b.numel() : 0;
  for (std::size_t i = 0; i < parts_b.size(); ++i) {
    scan_.add(parts_b[i], parts_a[i]);
    pending.elements += parts_b[i].numel();
  }
  pending.results.end = scan_.size();
  pending_.push_back(std::move(pending));
}

bool Comparison::equal_scalars(Value before, Value after) const {
  if (before.is_string() && after.is_string()) return before.text() == after.text();
  if (before.kind() != after.kind() || before.is_compound()) return false;
  switch (before.kind()) {
    case Value::Kind::real: {
      const double a = before.real();
      const double b = after.real();
      const auto& tolerance = options_.tolerance;
      return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
             (std::isnan(a) && std::isnan(b)) ||
             (tolerance && std::isfinite(b) &&
              std::abs(a - b) <= tolerance->absolute + tolerance->relative * std::abs(b));
    }
    case Value::Kind::global: return before.global()->qualified() == after.global()->qualified();
    case Value::Kind::big_integer:
    case Value::Kind::bytes: return before.text() == after.text();
    default: return before.integer() == after.integer();
  }
}

void Comparison::compare(const std::string& path, Value before, Value after) {
  if (before.tensor() != nullptr && after.tensor() != nullptr) {
    return compare_tensors(path, *before.tensor(), *after.tensor());
  }
  if (!before.is_compound() || before.kind() != after.kind()) {
    if (!equal_scalars(before, after)) note_value(path, before, after);
    if (options_.non_finite && after.tensor() != nullptr) read_only(path, *after.tensor());
    return;
  }
  // Each value that has a path of its own is reported there, however it is shared.
  if (!seen_.emplace(before.identity(), after.identity()).second && depth_ > 0) return;
  if (++depth_ > 3 * limits::kNesting) {
    fail(Fault::unsupported, "{} is nested too deep to compare", path);
  }
  const auto array_a = as_array(before);
  const auto array_b = as_array(after);
  if (array_a && array_b) {
    compare_tensors(path, *array_a, *array_b);
  } else if (before.object() != nullptr) {
    compare_objects(path, before, after);
  } else {
    compare_items(path, before, after, before.tuple(), after.tuple());
  }
  --depth_;
}

void Comparison::compare_modules(Value& before, Value& after) {
  const std::vector<Entry> modules_before = modules_in(before);
  if (modules_before.empty()) return;
  const std::vector<Entry> modules_after = modules_in(after);
  const Pairing pairing = pair_by_path(modules_before, modules_after);
  // Attributes may refer to any of them.
  for (const auto& [a, b] : pairing.pairs) seen_.emplace(a->slot->identity(), b->slot->identity());
  ++depth_;
  for (const auto& [a, b] : pairing.pairs) {
    compare(b->path.empty() ? "." : b->path, a->slot->object()->callable,
            b->slot->object()->callable);
    compare_entries(b->path, settings_of(*a->slot), settings_of(*b->slot));
  }
  --depth_;
}

/// `a` and `b` are items of `before` and `after`. However many scalars differ, they make one
/// change.
void Comparison::compare_items(const std::string& path, Value before, Value after,
                               std::span<const Value> a, std::span<const Value> b) {
  if (a.size() != b.size()) return note_value(path, before, after);
  bool noted = false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].is_compound() && b[i].is_compound()) {
      compare(join_path(path, std::to_string(i)), a[i], b[i]);
    } else if (!noted && !equal_scalars(a[i], b[i])) {
      noted = true;
      if (repr(before) != repr(after)) {
        note_value(path, before, after);
      } else {
        note_value(join_path(path, std::to_string(i)), a[i], b[i]);
      }
    }
  }
}

void Comparison::compare_entries(const std::string& path, const Object& before,
                                 const Object& after) {
  std::multimap<std::string, const Object::Entry*> unpaired;
  for (const Object::Entry& entry : after.entries) unpaired.emplace(spelling(entry.key), &entry);
  for (const Object::Entry& entry : before.entries) {
    const std::string child = join_path(path, key_text(entry.key));
    const std::string key = spelling(entry.key);
    const auto partner = unpaired.lower_bound(key);
    if (partner == unpaired.end() || partner->first != key) {
      note({Kind::removed, child, describe(entry.value)});
      continue;
    }
    if (entry.key.is_compound()) compare(child, entry.key, partner->second->key);
    compare(child, entry.value, partner->second->value);
    unpaired.erase(partner);
  }
  for (const auto& [key, entry] : unpaired) {
    note({Kind::added, join_path(path, key_text(entry->key)), "", describe(entry->value)});
  }
}

void Comparison::compare_objects(const std::string& path, Value before, Value after) {
  const Object& a = *before.object();
  const Object& b = *after.object();
  const auto is_dict = [](const Object& object) {
    return object.form == Object::Form::dict || object.class_name() == "collections.OrderedDict";
  };
  if (is_dict(a) && is_dict(b)) return compare_entries(path, a, b);
  if (a.class_name() != b.class_name() || a.steps.size() != b.steps.size()) {
    return note_value(path, before, after);
  }
  if (const auto x = numpy_scalar(before), y = numpy_scalar(after); x && y) {
    if (x->dtype != y->dtype || !std::ranges::equal(x->bytes, y->bytes)) {
      note_value(path, before, after);
    }
    return;
  }
  if (a.callable.is_compound()) compare(path, a.callable, b.callable);
  compare_items(path, before, after, a.arguments.tuple(), b.arguments.tuple());
  if (a.form == Object::Form::set || a.form == Object::Form::frozenset) {
    compare_items(path, before, after, sorted_members(a), sorted_members(b));
  } else {
    compare_items(path, before, after, a.items, b.items);
  }
  compare_entries(path, a, b);
  for (std::size_t i = 0; i < a.steps.size(); ++i) {
    compare(path, a.steps[i].value, b.steps[i].value);
  }
}

std::vector<Change> Comparison::finish(const std::optional<RunOptions>& run) {
  if (!run) return std::move(certain_);
  std::map<std::size_t, Error> damage;
  const Pass::OnDamage collect = [&](std::size_t item, const Error& error) {
    damage.emplace(item, error);
  };
  const std::vector<Scan::Result> results =
      std::move(scan_).run(*run, on_damage ? collect : Pass::OnDamage());

  std::vector<Change> changes;
  std::size_t taken = 0;
  const auto take_certain = [&](std::size_t until) {
    for (; taken < until; ++taken) changes.push_back(std::move(certain_[taken]));
  };
  for (const Pending& pending : pending_) {
    take_certain(pending.certain + (pending.is_certain ? 1 : 0));
    Scan::Result sum;
    bool is_damaged = false;
    for (std::size_t item = pending.results.begin; item < pending.results.end; ++item) {
      sum.non_finite.add(results[item].non_finite);
      sum.distance.add(results[item].distance);
      if (const auto found = damage.find(item); found != damage.end()) {
        on_damage(pending.path, found->second);
        is_damaged = true;
      }
    }
    if (is_damaged) continue;
    if (on_non_finite && sum.non_finite.nans + sum.non_finite.infs > 0) {
      on_non_finite(pending.path, sum.non_finite);
    }
    if (!pending.is_certain && sum.distance.count == 0) {
      if (on_equal) on_equal(pending.path, pending.elements, sum.distance);
      continue;
    }
    if (!pending.is_certain) changes.push_back({Kind::value, pending.path});
    changes.back().total = pending.elements;
    changes.back().distance = sum.distance;
    changes.back().has_magnitudes = pending.has_magnitudes;
  }
  take_certain(certain_.size());
  return changes;
}

}  // namespace ckpt
