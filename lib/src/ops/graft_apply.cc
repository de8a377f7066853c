#include <unordered_map>
#include <unordered_set>

#include "ckpt/graft.h"
#include "core/fail.h"
#include "ops/alias_index.h"
#include "ops/storages.h"

namespace ckpt {
namespace {

/// Copies a donor's special tensor onto storages of its own, labelled for the base's device.
class SpecialCopier {
 public:
  SpecialCopier(Arena& arena, std::string location)
      : arena_(arena), location_(std::move(location)) {}

  TensorNode copy(TensorNode node) {
    if (!node.special) {
      node.tensor = compacted(node.tensor, location_);
      return node;
    }
    Special special = *node.special;
    special.rebuild.arguments = copy(special.rebuild.arguments);
    if (special.stored)
      special.stored->storage = *special.rebuild.arguments.tuple().front().storage();
    node.special = std::make_shared<Special>(std::move(special));
    return node;
  }

 private:
  Value copy(Value value) {
    if (!value.is_compound() || value.object() != nullptr) return value;
    if (const auto known = copies_.find(value.identity()); known != copies_.end())
      return known->second;
    Value result;
    if (const StoragePtr* storage = value.storage()) {
      result = arena_.storage(
          std::make_shared<Storage>(Storage{(*storage)->bytes, (*storage)->element, location_}));
    } else if (value.tensor() != nullptr) {
      result = arena_.tensor(copy(*value.tensor()));
    } else {
      result = arena_.tuple(value.tuple());
      for (Value& item : result.tuple()) item = copy(item);
    }
    return copies_[value.identity()] = result;
  }

  Arena& arena_;
  std::string location_;
  std::unordered_map<const void*, Value> copies_;
};

/// The donor's data as it will stand in place of `old`. Each place gets its own storage, so that a
/// graft ties nothing that the base kept apart.
TensorNode donor_data(const GraftPlan::Graft& graft, const TensorNode& old,
                      const std::string& donor, bool casts, Arena& arena) {
  const TensorNode& source = *graft.source.tensor();
  const std::string location = old.special ? "cpu" : old.tensor.storage->location;
  if (!casts || source.tensor.dtype == old.tensor.dtype)
    return SpecialCopier(arena, location).copy(source);
  const std::string label = fmt::format("{}: {}", donor, graft.donor_key);
  if (source.special)
    fail(Fault::refused, "{}: a {} tensor cannot be cast", label, name(source.special->layout));
  return {.tensor = cast(compacted(source.tensor, location), old.tensor.dtype, label)};
}

/// Dense data takes on what the base had around it: Parameter, subclass, attributes.
TensorNode dressed_like(const TensorNode& old, TensorNode data) {
  if (data.special) return data;
  const DType dtype = data.tensor.dtype;
  const bool can_have_grad = is_floating(dtype) || is_complex(dtype);
  const bool is_subclass_data = old.special && old.special->layout == Special::Layout::wrapper;
  const bool fits = !is_subclass_data && (can_have_grad || dtype == old.tensor.dtype);
  data.requires_grad = fits && old.requires_grad;
  data.wrappers = fits ? old.wrappers : std::vector<Call>();
  // This wrapper would cast the data back.
  if (dtype != old.tensor.dtype) {
    std::erase_if(data.wrappers, [](const Call& call) {
      return call.function.global()->name.starts_with("_rebuild_device");
    });
  }
  return data;
}

}  // namespace

void apply_graft(Checkpoint& base, const std::vector<Checkpoint>& donors, const GraftPlan& plan,
                 const GraftOptions& options) {
  for (const Checkpoint& donor : donors) base.borrow_from(donor);
  AliasIndex grafted;
  for (std::size_t i = 0; i < plan.grafts.size(); ++i)
    grafted.add(*plan.grafts[i].slot->tensor(), i) = i;

  // Slots are gathered first, so that the walk does not follow what it puts in.
  std::vector<std::pair<Value*, std::size_t>> slots;
  for (Value* scope : plan.scope) {
    for_each_data_slot(*scope, [&](Value& slot) {
      const std::size_t* graft = slot.tensor() != nullptr ? grafted.find(*slot.tensor()) : nullptr;
      if (graft != nullptr) slots.emplace_back(&slot, *graft);
    });
  }
  std::vector<const TensorNode*> data(plan.grafts.size());
  std::unordered_map<const TensorNode*, Value> replacements;
  std::unordered_set<const Storage*> vacated;
  for (const auto& [slot, number] : slots) {
    const TensorNode* old = slot->tensor();
    if (old == data[number]) continue;
    Value& replacement = replacements[old];
    if (replacement.tensor() == nullptr) {
      const GraftPlan::Graft& graft = plan.grafts[number];
      TensorNode fresh =
          data[number] != nullptr
              ? *data[number]
              : donor_data(graft, *old, donors[graft.donor].name(), options.cast, base.arena());
      replacement = base.arena().tensor(dressed_like(*old, std::move(fresh)));
      data[number] = replacement.tensor();
      if (!old->special) vacated.insert(old->tensor.storage.get());
    }
    *slot = replacement;
  }
  trim_storages(base.root(), vacated);
}

}  // namespace ckpt
