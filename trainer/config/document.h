#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ckpt::train {

/// A config file and its overrides, as texts under dotted keys such as `optimizer.groups.0.lr`.
/// A text has no type until a setting asks for one, so `1e-3` is a number and `2024` can be a path.
class Document {
 public:
  struct Leaf {
    std::string text;
    /// The file and line, or the option, for messages.
    std::string origin;
    /// What a path in it is relative to.
    std::filesystem::path folder;
  };

  explicit Document(const std::string& file);

  /// Replaces all that is at and under KEY by VALUE, which is YAML.
  void apply_override(const std::string& assignment);

  /// Whether anything is at or under `key`.
  bool has(const std::string& key) const;
  std::optional<Leaf> take(const std::string& key);
  /// What was never taken.
  const std::map<std::string, Leaf>& rest() const { return leaves_; }

 private:
  std::map<std::string, Leaf> leaves_;
};

}  // namespace ckpt::train
