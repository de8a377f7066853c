#include <re2/re2.h>

#include <algorithm>

#include "core/fail.h"
#include "ops/editor.h"

namespace ckpt::edits {

void normalize(Editor& editor, const Arguments& /*arguments*/) {
  if (find_weight_sets(editor.checkpoint.root()).empty()) {
    fail(Fault::usage, "there are no weights");
  }
  editor.rename_keys([](const std::string& key) { return normalized_key(key); });
}

void strip_prefix(Editor& editor, const Arguments& arguments) {
  // `model` means `model.` where keys have that, and so leaves `model_ema.` alone.
  for (const std::string& prefix : {arguments[0] + ".", arguments[0]}) {
    if (editor.rename_keys([&](const std::string& key) {
          return key.substr(key.starts_with(prefix) ? prefix.size() : 0);
        })) {
      return;
    }
  }
  fail(Fault::usage, "it matches nothing: no key of a weight set has that prefix");
}

void add_prefix(Editor& editor, const Arguments& arguments) {
  std::string prefix = arguments[0];
  if (!prefix.empty() && std::isalnum(static_cast<unsigned char>(prefix.back())) != 0) {
    prefix += '.';
  }
  if (!editor.rename_keys([&](const std::string& key) { return prefix + key; })) {
    fail(Fault::usage, "it changes no key");
  }
}

void rename(Editor& editor, const Arguments& arguments) {
  const RE2 pattern(arguments[0], RE2::Quiet);
  if (!pattern.ok()) fail(Fault::usage, "the regex does not compile: {}", pattern.error());
  std::string replacement = arguments[1];
  RE2::GlobalReplace(&replacement, R"(\$(\d)|\$\{(\d)\}|\\g<(\d)>)", R"(\\\1\2\3)");
  if (std::string why; !pattern.CheckRewriteString(replacement, &why)) {
    fail(Fault::usage, "the replacement is not valid: {}", why);
  }
  int matches = 0;
  editor.rename_keys([&](std::string key) {
    matches += RE2::GlobalReplace(&key, pattern, replacement);
    return key;
  });
  if (matches == 0) {
    fail(Fault::usage, "it matches nothing: no key of a weight set has that pattern");
  }
}

}  // namespace ckpt::edits
