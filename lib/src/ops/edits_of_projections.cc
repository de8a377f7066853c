// Splitting one tensor into several, and fusing several into one, as for q, k and v.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "core/fail.h"
#include "ops/editor.h"
#include "ops/surgery.h"

namespace ckpt::edits {
namespace {

/// `key` with `to` in place of the whole segments `from`, if it has them.
std::optional<std::string> with_segments(const std::string& key, const std::string& from,
                                         const std::string& to) {
  const std::size_t at = ("." + key + ".").rfind("." + from + ".");
  if (at == std::string::npos) return std::nullopt;
  return std::string(key).replace(at, from.size(), to);
}

const Tensor& dense(const Keyed& entry) {
  const TensorNode* node = entry.value.tensor();
  if (node == nullptr || node->special) {
    fail(Fault::unsupported, "{} is not a dense tensor", entry.key);
  }
  return node->tensor;
}

/// `tensor` with `dim` seen as two: `groups`, and the rest.
Tensor grouped(const Tensor& tensor, std::size_t dim, std::int64_t groups, const std::string& key) {
  if (tensor.shape[dim] % groups != 0) {
    fail(Fault::usage, "{} is {}, which does not divide into {} groups", key,
         to_string(tensor.shape), groups);
  }
  Tensor view = tensor;
  view.shape[dim] /= groups;
  view.shape.insert(view.shape.begin() + static_cast<std::ptrdiff_t>(dim), groups);
  view.strides.insert(view.strides.begin() + static_cast<std::ptrdiff_t>(dim),
                      tensor.strides[dim] * (tensor.shape[dim] / groups));
  return view;
}

/// The inverse of `grouped`, as a value that takes the place of `old`.
Value ungrouped(const Tensor& tensor, std::size_t dim, const Keyed& old, Arena& arena) {
  Shape shape = tensor.shape;
  shape[dim + 1] *= shape[dim];
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim));
  return arena.tensor(
      dressed_like(*old.value.tensor(),
                   {.tensor = compacted(reshaped(tensor, shape), dense(old).storage->location)}));
}

std::int64_t groups_in(const Arguments& arguments) {
  return arguments.size() == 4 ? integer(arguments[2], 1) : 1;
}

/// A bias has one dimension, which is the one to cut whichever the weight is cut along.
std::size_t dimension_of(const Keyed& entry, const std::string& text) {
  return dense(entry).shape.size() == 1 ? 0 : dimension(text, dense(entry), entry.key);
}

void change_entries(Editor& editor, const std::function<bool(std::vector<Keyed>&)>& change) {
  const auto change_set = [&](const WeightSet& set, std::vector<Keyed>& entries) {
    const bool changed = change(entries);
    if (changed) editor.note_moved(set);
    return changed;
  };
  if (!editor.change_keys(change_set, [](const std::string& prefix) { return prefix; })) {
    fail(Fault::usage, "it matches nothing: no key has that name between its dots");
  }
}

}  // namespace

void split(Editor& editor, const Arguments& arguments) {
  const std::int64_t groups = groups_in(arguments);
  std::vector<std::string> names;
  std::vector<std::int64_t> shares;
  for (const std::string& part : split_at(',', arguments.back())) {
    const std::vector<std::string> fields = split_at('=', part);
    if (fields.size() > 2 || fields[0].empty()) {
      fail(Fault::usage, "'{}' is not NAME or NAME=SHARE", part);
    }
    names.push_back(fields[0]);
    shares.push_back(fields.size() == 2 ? std::min<std::int64_t>(integer(fields[1], 1), INT32_MAX)
                                        : 1);
  }
  std::int64_t divisor = shares.front();
  for (const std::int64_t share : shares) divisor = std::gcd(divisor, share);
  const std::int64_t total = std::reduce(shares.begin(), shares.end()) / divisor;

  change_entries(editor, [&](std::vector<Keyed>& entries) {
    std::vector<Keyed> result;
    bool any = false;
    for (const Keyed& entry : entries) {
      if (!entry.is_weight || !with_segments(entry.key, arguments[0], "")) {
        result.push_back(entry);
        continue;
      }
      any = true;
      const std::size_t dim = dimension_of(entry, arguments[1]);
      const Tensor whole = grouped(dense(entry), dim, groups, entry.key);
      if (whole.shape[dim + 1] % total != 0) {
        fail(Fault::usage, "{} is {}, which does not divide into {} shares", entry.key,
             to_string(dense(entry).shape), total * groups);
      }
      std::int64_t start = 0;
      for (std::size_t part = 0; part < names.size(); ++part) {
        const std::int64_t length = whole.shape[dim + 1] / total * (shares[part] / divisor);
        result.push_back({*with_segments(entry.key, arguments[0], names[part]),
                          ungrouped(whole.narrowed(dim + 1, start, length), dim, entry,
                                    editor.checkpoint.arena()),
                          entry.key});
        start += length;
      }
    }
    entries = std::move(result);
    return any;
  });
}

void fuse(Editor& editor, const Arguments& arguments) {
  const std::int64_t groups = groups_in(arguments);
  const std::vector<std::string> names = split_at(',', arguments[0]);
  change_entries(editor, [&](std::vector<Keyed>& entries) {
    std::unordered_map<std::string_view, const Keyed*> by_key;
    for (const Keyed& entry : entries) by_key.emplace(entry.key, &entry);
    std::vector<Keyed> result;
    bool any = false;
    for (const Keyed& entry : entries) {
      const auto own = std::ranges::find_if(names, [&](const std::string& name) {
        return entry.is_weight && with_segments(entry.key, name, "");
      });
      if (own == names.end()) {
        result.push_back(entry);
        continue;
      }
      any = true;
      const std::size_t dim = dimension_of(entry, arguments[1]);
      std::vector<Tensor> parts;
      for (const std::string& name : names) {
        const std::string key = *with_segments(entry.key, *own, name);
        const auto found = by_key.find(key);
        if (found == by_key.end()) fail(Fault::usage, "there is {}, but no {}", entry.key, key);
        const Tensor& part = dense(*found->second);
        Shape others = part.shape;
        if (dim < others.size()) others[dim] = dense(entry).shape[dim];
        if (part.dtype != dense(entry).dtype || others != dense(entry).shape) {
          fail(Fault::usage, "{} and {} differ in dtype or in another dimension", entry.key, key);
        }
        parts.push_back(grouped(part, dim, groups, key));
      }
      if (own != names.begin()) continue;
      result.push_back(
          {*with_segments(entry.key, *own, arguments.back()),
           ungrouped(concatenated(parts, dim + 1), dim, entry, editor.checkpoint.arena()),
           entry.key});
    }
    entries = std::move(result);
    return any;
  });
}

}  // namespace ckpt::edits
