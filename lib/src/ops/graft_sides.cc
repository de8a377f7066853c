#include "ops/graft_sides.h"

#include <algorithm>

#include "core/fail.h"
#include "ops/keys.h"

namespace ckpt {
namespace {

bool any_matches(const std::vector<std::string>& globs,
                 std::initializer_list<std::string> spellings) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return std::ranges::any_of(spellings,
                               [&](const std::string& text) { return glob_matches(glob, text); });
  });
}

std::string with_dot(std::string_view text) {
  if (text.ends_with('*')) text.remove_suffix(1);
  return text.empty() || text == "." ? "" : std::string(text) + (text.ends_with('.') ? "" : ".");
}

std::vector<std::string> paths_of(std::vector<Entry> entries) {
  std::vector<std::string> paths;
  paths.reserve(entries.size());
  for (Entry& entry : entries) paths.push_back(std::move(entry.path));
  return paths;
}

/// Batch counters say nothing of where a donor belongs, unless they are all there is.
void drop_batch_counters(std::vector<ShapedKey>& keys) {
  const auto is_counter = [](const ShapedKey& key) { return keys::is_batch_counter(key.key); };
  if (!std::ranges::all_of(keys, is_counter)) std::erase_if(keys, is_counter);
}

}  // namespace

std::string as_prefix(std::string_view text) { return normalized_key(with_dot(text)); }

bool is_within(const WeightSet& set, std::string_view path) {
  return with_dot(set.path).starts_with(with_dot(path));
}

bool is_open(const WeightSet& set, const GraftOptions& options) {
  return options.only.empty() || std::ranges::any_of(options.only, [&](const std::string& path) {
           return is_within(set, path);
         });
}

Target::Target(WeightSet weights, const std::string& owner, const GraftOptions& options)
    : set(std::move(weights)),
      keys(paths_of(normalized(set.tensors, owner))),
      left(keys.size()),
      index_(keys.size()) {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    index_.emplace(keys[i], i);
    shaped.push_back({keys[i], &set.tensors[i].node()->tensor.shape});
    left[i] = matches(options.leave, i);
  }
  is_open = ckpt::is_open(set, options);
}

bool Target::matches(const std::vector<std::string>& globs, std::size_t tensor) const {
  return !globs.empty() &&
         any_matches(globs, {keys[tensor], set.tensors[tensor].path, path_of(tensor)});
}

bool Target::has_match(const std::string& glob) const {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (matches({glob}, i)) return true;
  }
  return false;
}

std::optional<std::size_t> Target::find(std::string_view key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? std::nullopt : std::optional(found->second);
}

Donor::Donor(const Checkpoint& checkpoint, const GraftOptions& options, const RunOptions& run)
    : name(checkpoint.name()),
      set(one_weight_set(checkpoint, run)),
      options_(&options),
      above_(with_dot(join_path(checkpoint.origin.selection, set.path))) {
  keys.reserve(set.tensors.size());
  std::unordered_map<std::string_view, const Entry*> seen(set.tensors.size());
  for (const Entry& entry : set.tensors) {
    std::string strip;
    const ShapedKey key{keys.emplace_back(stripped(entry.path, &strip)),
                        &entry.node()->tensor.shape};
    if (!strip.empty() && std::ranges::find(strips_used, strip) == strips_used.end()) {
      strips_used.push_back(strip);
    }
    all_shaped.push_back(key);
    chosen.push_back(admits(entry.path));
    if (!chosen.back()) continue;
    shaped.push_back(key);
    if (const auto [other, is_new] = seen.try_emplace(key.key, &entry); !is_new) {
      fail(Fault::usage, "{}: the keys {} and {} collide: both become {}", name,
           other->second->path, entry.path, key.key);
    }
  }
  if (shaped.empty()) {
    fail(Fault::refused, "{}: --include and --exclude leave nothing to graft", name);
  }
  drop_batch_counters(shaped);
  drop_batch_counters(all_shaped);
}

std::string Donor::stripped(const std::string& raw_key, std::string* strip_used) const {
  std::string key = normalized_key(raw_key);
  for (const std::string& strip : options_->strip) {
    const std::string prefix = with_dot(strip);
    for (const std::string& spelling : {raw_key, key, above_ + raw_key}) {
      if (!spelling.starts_with(prefix)) continue;
      if (strip_used != nullptr) *strip_used = strip;
      return normalized_key(std::string_view(spelling).substr(prefix.size()));
    }
  }
  return key;
}

bool Donor::matches(const std::vector<std::string>& globs, const std::string& raw_key) const {
  return !globs.empty() && any_matches(globs, {raw_key, normalized_key(raw_key), stripped(raw_key),
                                               above_ + raw_key});
}

bool Donor::admits(const std::string& raw_key) const {
  return (options_->include.empty() || matches(options_->include, raw_key)) &&
         !matches(options_->exclude, raw_key);
}

bool Donor::has_match(const std::string& glob) const {
  return std::ranges::any_of(set.tensors,
                             [&](const Entry& entry) { return matches({glob}, entry.path); });
}

}  // namespace ckpt
