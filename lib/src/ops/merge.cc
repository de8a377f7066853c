#include "ckpt/merge.h"

#include <algorithm>
#include <array>

#include "ckpt/convert.h"
#include "ckpt/recipe.h"
#include "ckpt/text.h"
#include "core/fail.h"
#include "formats/save.h"
#include "io/output_file.h"
#include "ops/adapter_config.h"
#include "ops/surgery.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

/// `digests` holds the fingerprints of `inputs`, and then that of the output.
Recipe make_recipe(const MergeOptions& options, const std::vector<const Origin*>& inputs,
                   const std::vector<Digest>& digests) {
  Recipe recipe{
      .options = options.graft, .fingerprint = digests.back().hex(), .blend = options.blend};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    recipe.inputs.push_back(
        {fs::path(inputs[i]->file).filename(), inputs[i]->selection, digests[i].hex()});
  }
  return recipe;
}

/// Whether the existing `output` is what this merge would write. Throws if it is not ours to
/// replace.
bool is_current(const fs::path& output, const std::vector<const Origin*>& inputs,
                const MergeOptions& options) {
  const auto protect = [&](std::string_view why) {
    if (!options.replace) {
      fail(Fault::usage, "{}, so --update leaves it alone; -f replaces it", why);
    }
    return false;
  };
  std::optional<Recipe> recorded;
  Digest actual;
  try {
    const Checkpoint existing = open(output);
    recorded = recipe_of(existing);
    if (recorded) actual = fingerprints({&existing.origin}, options.run).front();
  } catch (const Error& error) {
    if (error.fault() == Fault::io) throw;
    return protect(error.what());
  }
  if (!recorded) return protect(output.string() + ": it has no recipe");
  if (recorded->fingerprint != actual.hex()) {
    return protect(output.string() + ": it was altered since it was merged");
  }
  if (recorded->options != options.graft || recorded->blend != options.blend ||
      recorded->inputs.size() != inputs.size()) {
    return false;
  }

  std::vector<Digest> digests = fingerprints(inputs, options.run);
  digests.push_back(actual);
  return std::ranges::equal(recorded->inputs, make_recipe(options, inputs, digests).inputs,
                            [](const Recipe::Input& a, const Recipe::Input& b) {
                              return a.selection == b.selection && a.fingerprint == b.fingerprint;
                            });
}

std::optional<Error> refusal_for(const GraftPlan& plan, const GraftOptions& options,
                                 const std::string& base) {
  const bool has_gaps = !plan.gaps.empty() && !options.partial;
  std::vector<std::string> lines = plan.conflicts;
  lines.insert(lines.end(), plan.objections.begin(), plan.objections.end());
  if (lines.empty() && !has_gaps) return std::nullopt;
  if (has_gaps) {
    if (lines.empty()) {
      lines.push_back(fmt::format("the graft has {}", counted(plan.gaps.size(), "gap")));
    }
    constexpr std::size_t kShown = 10;
    for (const GraftPlan::Gap& gap :
         std::span(plan.gaps).first(std::min(kShown, plan.gaps.size()))) {
      lines.push_back(fmt::format("{}: {} ({})", name(gap.kind), gap.name, gap.detail));
    }
    if (plan.gaps.size() > kShown) {
      lines.push_back(fmt::format("and {} more", plan.gaps.size() - kShown));
    }
    lines.push_back(fmt::format("if that is meant, add {} (or --partial to let any gap through)",
                                plan.gap_options));
  }
  return Error(Fault::refused, fmt::format("{}: refused: {}", base, lines.front()),
               {lines.begin() + 1, lines.end()});
}

MergeReport combine(Checkpoint& base, const std::vector<Checkpoint>& donors,
                    const MergeOptions& options) {
  MergeReport report;
  if (options.blend) {
    report.blend = blend(base, donors, *options.blend, options.graft, options.run, options.dry_run);
    report.refusal = report.blend.refusal;
    return report;
  }
  report.plan = plan_graft(base, donors, options.graft, options.run);
  report.refusal = refusal_for(report.plan, options.graft, base.name());
  if (!report.refusal) apply_graft(base, donors, report.plan, options.graft);
  return report;
}

}  // namespace

std::string_view name(MergeReport::Outcome outcome) {
  constexpr std::array kNames{"written", "current", "planned", "refused"};
  return kNames.at(static_cast<std::size_t>(outcome));
}

MergeReport merge(const std::string& base_name, const std::vector<std::string>& donor_names,
                  const fs::path& output, const MergeOptions& given) {
  MergeOptions options = given;
  if (options.blend) options.blend = with_defaults(*options.blend, donor_names.size() + 1);
  if (!options.blend && donor_names.empty()) fail(Fault::usage, "a graft takes at least one donor");
  if (!options.dry_run) check_writable(output, options.replace || options.update);
  if (!options.graft.wrap.empty() && format_for(output) == Format::safetensors) {
    fail(Fault::usage, "{}: safetensors is flat, so --wrap has no meaning for it", output.string());
  }
  std::vector<std::string> names = donor_names;
  names.insert(names.begin(), base_name);
  std::vector<Checkpoint> donors = open_all(names, options.run);
  Checkpoint base = std::move(donors.front());
  donors.erase(donors.begin());
  check_keeps_rest(base, output);
  std::vector<const Origin*> inputs{&base.origin};
  for (Checkpoint& donor : donors) {
    if (options.blend && options.blend->method == BlendMethod::lora) {
      // An adapter's configuration is as much a part of it as its tensors.
      if (const auto config = adapter_config_of(donor.origin))
        donor.origin.content.push_back(open_file(*config));
    }
    inputs.push_back(&donor.origin);
  }

  const bool updates = options.update && fs::exists(output);
  if (updates && is_current(output, inputs, options)) {
    return {.outcome = MergeReport::Outcome::current};
  }

  MergeReport report = combine(base, donors, options);
  if (report.refusal) {
    report.outcome = MergeReport::Outcome::refused;
    return report;
  }
  report.left_out = fit_format(base, format_for(output), options.run);
  if (options.dry_run) return report;

  const Stamp stamp{inputs, [&](const std::vector<Digest>& digests) {
                      Recipe recipe = make_recipe(options, inputs, digests);
                      for (const GraftPlan::Mapping& mapping : report.plan.mappings) {
                        recipe.placements.push_back(mapping.placement);
                      }
                      return to_json(recipe);
                    }};
  save(base, output, {.replace = options.replace || updates, .run = options.run}, &stamp);
  report.outcome = MergeReport::Outcome::written;
  return report;
}

}  // namespace ckpt
