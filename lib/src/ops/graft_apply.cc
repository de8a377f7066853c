#include <unordered_map>

#include "ckpt/graft.h"
#include "core/fail.h"
#include "ops/alias_index.h"
#include "ops/storages.h"
#include "ops/surgery.h"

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
    if (special.stored) {
      special.stored->storage = *special.rebuild.arguments.tuple().front().storage();
    }
    node.special = std::make_shared<Special>(std::move(special));
    return node;
  }

 private:
  Value copy(Value value) {
    if (!value.is_compound() || value.object() != nullptr) return value;
    if (const auto known = copies_.find(value.identity()); known != copies_.end()) {
      return known->second;
    }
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
  if (!casts || source.tensor.dtype == old.tensor.dtype) {
    return SpecialCopier(arena, location).copy(source);
  }
  const std::string label = fmt::format("{}: {}", donor, graft.donor_key);
  if (source.special) {
    fail(Fault::refused, "{}: a {} tensor cannot be cast", label, name(source.special->layout));
  }
  return {.tensor = cast(compacted(source.tensor, location), old.tensor.dtype, label)};
}

}  // namespace

void apply_graft(Checkpoint& base, const std::vector<Checkpoint>& donors, const GraftPlan& plan,
                 const GraftOptions& options) {
  for (const Checkpoint& donor : donors) base.borrow_from(donor);
  const StorageUse use(base.root());
  AliasIndex grafted;
  for (std::size_t i = 0; i < plan.grafts.size(); ++i) {
    grafted.add(*plan.grafts[i].slot->tensor(), i) = i;
  }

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
    }
    *slot = replacement;
  }
  use.trim_vacated(base.root());
}

}  // namespace ckpt
