#include "run/start.h"

#include <fmt/ranges.h>

#include "ckpt/text.h"
#include "core/fail.h"
#include "io/temporaries.h"
#include "ops/keys.h"
#include "run/given_weights.h"
#include "run/identity.h"
#include "run/state.h"
#include "run/weight_sets.h"

namespace ckpt::train {
namespace {

/// A file's weight set, fitted to the model.
class GivenWeights {
 public:
  GivenWeights(const std::string& argument, const Model& model,
               const std::vector<std::string>& reinit, bool prefers_ema) {
    const Checkpoint checkpoint = open(argument);
    const WeightSet set = preferred_weight_set(checkpoint, prefers_ema);
    name_ = set.path.empty()
                ? checkpoint.name()
                : checkpoint.origin.file + ":" + join_path(checkpoint.origin.selection, set.path);
    tensors_ = tensors_of(set, checkpoint);
    coverage_ = cover(model, tensors_, name_, reinit);
    if (keys::names_ema(set.path)) name_ += " (the EMA weights)";
  }

  std::string digest() const { return fingerprint(coverage_.taken); }

  void load(Session& session) const {
    load_model(session.model, coverage_);
    const auto all = std::ranges::count_if(session.model.weights(), &Weight::is_in_state_dict);
    session.reporter.say(fmt::format(
        "weights from {}: {} of {}{}", name_, coverage_.taken.size(), counted(all, "tensor"),
        coverage_.afresh == 0 ? "" : fmt::format(", and {} afresh", coverage_.afresh)));
    if (std::vector<std::string> unused = coverage_.unused; !unused.empty()) {
      const std::size_t count = unused.size();
      unused.resize(std::min<std::size_t>(count, 5));
      session.reporter.warn(fmt::format("the model has no place for {}: {}{}",
                                        counted(count, "tensor"), fmt::join(unused, ", "),
                                        count > unused.size() ? ", ..." : ""));
    }
  }

 private:
  std::string name_;
  NamedTensors tensors_;
  Coverage coverage_;
};

std::string program_start(const Model& model) {
  NamedTensors tensors;
  for (const Weight& weight : model.weights()) {
    if (weight.is_in_state_dict()) {
      tensors.emplace_back(weight.names.front(), weight.stored->tensor);
    }
  }
  return "program " + fingerprint(tensors);
}

std::optional<SavedRun> run_in_folder(Session& session) {
  return session.options.output_dir.empty() ? std::nullopt : session.folder.find_run();
}

/// Nothing if `-r` only names what would be found anyway, which can fall back if it is damaged.
std::optional<SavedRun> named_run(const Options& options) {
  std::error_code absent;
  if (options.resume.empty() ||
      std::filesystem::equivalent(options.resume,
                                  std::filesystem::path(options.output_dir) / "last.pth", absent)) {
    return std::nullopt;
  }
  return read_saved_run(options.resume);
}

void load_to_evaluate(Session& session) {
  std::string file =
      session.options.resume.empty() ? session.options.tuning : session.options.resume;
  if (file.empty()) {
    if (const auto found = run_in_folder(session)) file = found->file;
  }
  if (!file.empty()) {
    check_same_run({file, identity_in(open(split_argument(file).first))},
                   {{kClassesKey, session.identity[kClassesKey]}}, session.options.allowed_changes);
    return GivenWeights(file, session.model, {}, session.config.train.eval_weights == "ema")
        .load(session);
  }
  session.reporter.warn(
      "there is no -t, and no run in the output folder, so the weights are those of " +
      session.program.archive().file);
  load_model(session.model, {});
}

void resume(Session& session, SavedRun& run) {
  if (run.identity.empty()) {
    session.reporter.say(run.file + " is from another trainer; the settings are the config's");
  }
  for (const std::string& change :
       check_same_run(run, session.identity, session.options.allowed_changes)) {
    session.reporter.warn(change);
  }
  restore(session, run);
  if (session.ema.is_on() && run.ema.empty()) {
    session.reporter.warn("it has no EMA state dict, so the EMA starts from the model");
  }
  if (run.identity["device"] != session.identity["device"]) run.random_states.clear();
  if (run.identity["data.val"] != session.identity["data.val"] || !session.folder.has_best()) {
    session.progress.best.clear();
  }
  session.reporter.say(fmt::format("resuming {} after {} and {}", run.file,
                                   counted(session.progress.epoch, "epoch"),
                                   counted(session.progress.global_step, "step")));
}

/// Whether the folder's run is what `-r` has already led to, so that repeating a command loses
/// nothing. Naming one of the folder's own checkpoints goes back on purpose, but only once.
bool continues_named_run(const Session& session, const SavedRun& found, const SavedRun& named) {
  if (named.identity.empty()) return true;
  if (!is_same_run(found.identity, session.identity) ||
      found.progress.global_step < named.progress.global_step) {
    return false;
  }
  return session.placement.attempt > 0 ||
         !std::filesystem::equivalent(parent_of(named.file), session.folder.path());
}

/// Returns the run that it resumed, if any.
std::optional<SavedRun> load_to_train(Session& session) {
  const Options& options = session.options;
  const std::optional<SavedRun> found = run_in_folder(session);
  const std::optional<SavedRun> named = named_run(options);
  std::optional<SavedRun> run = named ? named : found;
  std::optional<GivenWeights> tuning;
  if (!options.tuning.empty()) {
    tuning.emplace(options.tuning, session.model, session.config.model.reinit, true);
  }

  std::string& start = session.identity[kStartKey];
  if (run && run->identity.empty()) {
    start = "-r " + fingerprint(run->model);
  } else if (tuning) {
    start = "-t " + tuning->digest();
  } else if (run && !run->identity[kStartKey].starts_with("program")) {
    start = run->identity[kStartKey];
  } else {
    start = program_start(session.model);
  }

  if (found && named) {
    // One way or the other, the run in the folder is about to be written over.
    check_same_run(*found, session.identity, options.allowed_changes);
    if (continues_named_run(session, *found, *named)) run = found;
  }
  if (run) {
    resume(session, *run);
  } else {
    tuning ? tuning->load(session) : load_model(session.model, {});
    session.ema.reset();
  }
  return run;
}

}  // namespace

void start(Session& session) {
  std::optional<SavedRun> run;
  if (session.group.rank() == 0 && session.options.eval_only) load_to_evaluate(session);
  if (session.group.rank() == 0 && !session.options.eval_only) run = load_to_train(session);
  share_state(session, run ? run->random_states : std::vector<std::string>(), run.has_value());
}

}  // namespace ckpt::train
