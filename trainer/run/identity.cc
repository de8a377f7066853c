#include "run/identity.h"

#include "ckpt/tree.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

std::string start_text(const std::string& start) {
  const std::string option = start.substr(0, start.find(' '));
  return option == "program" ? "the program's weights" : "the " + option + " weights";
}

std::string change_of(const std::string& key, const std::string& then, const std::string& now) {
  if (key == kStartKey) {
    return start_text(then) == start_text(now)
               ? "start: " + start_text(now) + " differ from those that the run started from"
               : fmt::format("start: the run started from {}, not from {}", start_text(then),
                             start_text(now));
  }
  if (key == kClassesKey) return key + ": the logits stood for other classes";
  const bool is_digest = key == "model.program" || key == "data.train" || key == "data.val";
  return is_digest ? key + ": its content differs"
                   : fmt::format("{}: was {}, is now {}", key, then, now);
}

}  // namespace

bool is_same_run(const Identity& then, const Identity& now) {
  return std::ranges::all_of(now, [&](const auto& entry) {
    const auto found = then.find(entry.first);
    return found == then.end() || found->second == entry.second;
  });
}

std::vector<std::string> check_same_run(const SavedRun& run, const Identity& now,
                                        const std::vector<std::string>& allowed) {
  std::vector<std::string> accepted;
  std::vector<std::string> refused;
  for (const auto& entry : now) {
    const std::string& key = entry.first;
    if (is_same_run(run.identity, {entry})) continue;
    const auto allows = [&](const std::string& glob) { return glob_matches(glob, key); };
    (std::ranges::any_of(allowed, allows) ? accepted : refused)
        .push_back(change_of(key, run.identity.at(key), entry.second));
  }
  if (refused.empty()) return accepted;
  refused.emplace_back(
      "choose another --output-dir for a new run, or accept a setting with --allow-change KEY");
  throw Error(Fault::refused, run.file + ": it belongs to a run that was set up otherwise",
              refused);
}

}  // namespace ckpt::train
