#include "ops/fits.h"

#include <algorithm>
#include <memory_resource>
#include <optional>
#include <string>
#include <unordered_map>

#include "ops/keys.h"

namespace ckpt {
namespace {

/// A prefix is tried only if one key in this many has it, which bounds how many are tried.
constexpr std::size_t kLeastShare = 16;

std::string without_digits(std::string_view text) {
  std::string letters(text);
  std::erase_if(letters, [](char c) { return c >= '0' && c <= '9'; });
  return letters;
}

}  // namespace

bool Fit::is_general() const {
  return from.empty() || to.empty() || keys::last_segment(from) != keys::last_segment(to);
}

std::vector<Fit> find_fits(std::span<const ShapedKey> keys, std::span<const ShapedKey> targets) {
  std::pmr::monotonic_buffer_resource memory;
  struct Prefix {
    std::size_t keys = 0;
    std::size_t number = 0;
  };
  std::pmr::unordered_map<std::string_view, Prefix> prefixes(keys.size(), &memory);
  for (const ShapedKey& key : keys) {
    keys::for_each_cut(key.key,
                       [&](std::string_view prefix, std::string_view) { ++prefixes[prefix].keys; });
  }
  std::vector<std::string_view> tried;
  for (auto& [text, prefix] : prefixes) {
    if (prefix.keys * kLeastShare < keys.size()) continue;
    tried.push_back(text);
    prefix.number = tried.size();
  }

  struct Suffix {
    std::size_t prefix;
    const Shape* shape;
  };
  std::pmr::unordered_multimap<std::string_view, Suffix> suffixes(2 * keys.size(), &memory);
  for (const ShapedKey& key : keys) {
    bool is_tried = true;
    keys::for_each_cut(key.key, [&](std::string_view prefix, std::string_view rest) {
      const std::size_t number = is_tried ? prefixes[prefix].number : 0;
      is_tried = number != 0;
      if (is_tried) suffixes.emplace(rest, Suffix{number - 1, key.shape});
    });
  }

  std::vector<Fit> fits;
  std::vector<std::unordered_map<std::string_view, std::size_t>> fit_at(tried.size());
  for (const ShapedKey& target : targets) {
    keys::for_each_cut(target.key, [&](std::string_view to, std::string_view rest) {
      const auto [begin, end] = suffixes.equal_range(rest);
      for (auto found = begin; found != end; ++found) {
        const Suffix& suffix = found->second;
        const auto [at, is_new] = fit_at[suffix.prefix].try_emplace(to, fits.size());
        if (is_new) fits.push_back({tried[suffix.prefix], to});
        ++fits[at->second].names;
        fits[at->second].shapes += *suffix.shape == *target.shape ? 1 : 0;
      }
    });
  }
  std::ranges::sort(fits, [](const Fit& a, const Fit& b) {
    if (a.score() != b.score()) return a.score() > b.score();
    return std::tuple(keys::depth(a.from), a.from, a.to) <
           std::tuple(keys::depth(b.from), b.from, b.to);
  });
  return fits;
}

std::vector<ShapedKey> shaped_keys(const std::vector<Entry>& tensors) {
  std::vector<ShapedKey> keys;
  keys.reserve(tensors.size());
  for (const Entry& entry : tensors) keys.push_back({entry.path, &entry.node()->tensor.shape});
  return keys;
}

std::vector<Fit> best_fits(std::span<const ShapedKey> keys, std::span<const ShapedKey> targets) {
  std::vector<Fit> fits = find_fits(keys, targets);
  std::erase_if(fits, [](const Fit& fit) { return !fit.is_general(); });
  if (fits.empty() || fits.front().shapes == 0) return {};
  const Fit best = fits.front();
  const bool is_structured = spans_layers(keys, best.from);
  std::erase_if(fits, [&](const Fit& fit) {
    return !fit.maps_like(best) && !rivals(fit, best, is_structured);
  });
  return fits;
}

bool spans_layers(std::span<const ShapedKey> keys, std::string_view prefix) {
  std::optional<std::string_view> layer;
  return std::ranges::any_of(keys, [&](const ShapedKey& key) {
    if (!key.key.starts_with(prefix)) return false;
    const std::string_view owner = key.key.substr(0, key.key.rfind('.') + 1);
    if (!layer) layer = owner;
    return owner != *layer;
  });
}

bool rivals(const Fit& other, const Fit& best, bool best_spans_layers) {
  if (other.maps_like(best)) return false;
  // The same names with other shapes suggest a resized layer, and not a moved one.
  if (keys::depth(other.from) < keys::depth(best.from)) return other.names >= best.names;
  if (other.score() < best.score()) return false;
  if (keys::depth(other.from) == keys::depth(best.from)) return true;
  const bool only_renumbers = without_digits(keys::last_segment(other.from)) ==
                              without_digits(keys::last_segment(other.to));
  return best_spans_layers && !only_renumbers;
}

}  // namespace ckpt
