#include "config/document.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "ckpt/tensor.h"
#include "ckpt/text.h"
#include "core/fail.h"
#include "io/file.h"

namespace ckpt::train {
namespace {

constexpr std::uint64_t kMostBytes = 1 << 20;
/// These two also bound what aliases can expand to.
constexpr std::size_t kMostValues = 100'000;
constexpr int kMostDepth = 16;

class Flattener {
 public:
  Flattener(std::map<std::string, Document::Leaf>& leaves, std::string origin,
            std::filesystem::path folder)
      : leaves_(leaves), origin_(std::move(origin)), folder_(std::move(folder)) {}

  void add_text(const std::string& text, const std::string& key) {
    counts_lines_ = key.empty();
    try {
      std::vector<YAML::Node> documents = YAML::LoadAll(text);
      std::erase_if(documents, [](const YAML::Node& node) { return node.IsNull(); });
      if (documents.size() > 1) fail(Fault::usage, "{}: it holds several documents", origin_);
      if (key.empty() && (documents.empty() || !documents.front().IsMap())) {
        fail(Fault::usage, "{}: it is not a mapping of settings", origin_);
      }
      if (!documents.empty()) add(documents.front(), key, 0);
    } catch (const YAML::Exception& error) {
      fail(Fault::usage, "{}: not valid YAML or JSON: {}{}", origin_at(error.mark), error.msg,
           text.find('*') == std::string::npos ? "" : " (a glob that begins with * needs quotes)");
    }
  }

 private:
  std::string origin_at(const YAML::Mark& mark) const {
    return counts_lines_ ? fmt::format("{}:{}", origin_, mark.line + 1) : origin_;
  }

  void add(const YAML::Node& node, const std::string& key, int depth) {
    bytes_ += key.size() + (node.IsScalar() ? node.Scalar().size() : 0);
    if (++values_ > kMostValues || depth > kMostDepth || bytes_ > 16 * kMostBytes) {
      fail(Fault::unsupported, "{}: it is too large; the limits are {} values, nested {} deep",
           origin_, kMostValues, kMostDepth);
    }
    const std::string prefix = key.empty() ? "" : key + ".";
    if (node.IsScalar() || node.IsNull()) {
      leaves_[key] = {node.Scalar(), origin_at(node.Mark()), folder_};
    }
    if (node.IsSequence()) {
      std::size_t index = 0;
      for (const YAML::Node& item : node) add(item, prefix + std::to_string(index++), depth + 1);
    }
    if (!node.IsMap()) return;
    for (const auto& entry : node) {
      const std::string inner = prefix + entry.first.Scalar();
      if (!seen_.insert(inner).second) {
        fail(Fault::usage, "{}: {} is given twice", origin_at(entry.first.Mark()), inner);
      }
      add(entry.second, inner, depth + 1);
    }
  }

  std::map<std::string, Document::Leaf>& leaves_;
  std::string origin_;
  std::filesystem::path folder_;
  std::set<std::string> seen_;
  std::size_t values_ = 0;
  std::uint64_t bytes_ = 0;
  bool counts_lines_ = false;
};

}  // namespace

Document::Document(const std::string& file) {
  const SourcePtr source = open_file(file);
  if (source->size() > kMostBytes) {
    fail(Fault::unsupported, "{}: it has {}; the limit for a config is {}", file,
         human_bytes(source->size()), human_bytes(kMostBytes));
  }
  Flattener(leaves_, file, std::filesystem::path(file).parent_path())
      .add_text(read_all(source), "");
}

void Document::apply_override(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == 0 || equals == std::string::npos) {
    fail(Fault::usage, "-u {}: it is not KEY=VALUE", assignment);
  }
  const std::string key = assignment.substr(0, equals);
  std::string value = assignment.substr(equals + 1);
  const bool was_set = has(key);
  std::erase_if(leaves_, [&](const auto& leaf) {
    return leaf.first == key || leaf.first.starts_with(key + ".");
  });
  // Only a list, a mapping, a quoted text or null is YAML, so a glob or a path stands as it is.
  if (value.empty() || value == "null") {
    if (!was_set) leaves_[key] = {"", "-u " + assignment};
  } else if (value.find_first_of("[{\"'") == 0) {
    Flattener(leaves_, "-u " + assignment, "").add_text(value, key);
  } else {
    leaves_[key] = {std::move(value), "-u " + assignment};
  }
}

bool Document::has(const std::string& key) const {
  const auto next = leaves_.lower_bound(key + ".");
  return leaves_.contains(key) || (next != leaves_.end() && next->first.starts_with(key + "."));
}

std::optional<Document::Leaf> Document::take(const std::string& key) {
  auto node = leaves_.extract(key);
  // An empty text asks for the default. It is kept until now so that its key is checked.
  if (node.empty() || node.mapped().text.empty()) return std::nullopt;
  return std::move(node.mapped());
}

}  // namespace ckpt::train
