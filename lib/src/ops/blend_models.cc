// The methods that blend whole models: what each measures, and its formula for a tensor.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ckpt/measure.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "io/parallel.h"
#include "kernels/blended.h"
#include "kernels/hasher.h"
#include "ops/blend_matching.h"
#include "ops/keys.h"
#include "ops/trim.h"

namespace ckpt {
namespace {

struct Job {
  const Match* match = nullptr;
  std::string label;
  Formula formula;

  DType dtype() const { return match->operands.front().dtype; }
};

DType widest_like(DType dtype) { return is_complex(dtype) ? DType::complex128 : DType::float64; }

std::uint64_t stream_for(std::uint64_t seed, std::uint64_t input, std::string_view key) {
  std::string text;
  append(text, seed);
  append(text, input);
  text += key;
  const auto hasher = xxh128_hasher();
  hasher->update(bytes_of(text));
  return load<std::uint64_t>(hasher->finish().bytes().data());
}

/// All but what has to be measured.
Formula formula_for(const BlendOptions& options, std::string_view key) {
  const BlendMethod method = options.method;
  Formula formula{.keeps_shared = true};
  if (method == BlendMethod::average || method == BlendMethod::slerp) {
    for (const double weight : options.weights) formula.terms.push_back({weight});
    formula.divisor = std::accumulate(options.weights.begin(), options.weights.end(), 0.0);
    return formula;
  }
  formula = {.kind = Formula::Kind::changes,
             .terms = {{}},
             .scale = options.scale.value_or(1),
             .density = options.seed ? options.density.value_or(1) : 1,
             .elects_sign = method == BlendMethod::ties || method == BlendMethod::dare_ties,
             .takes_mean = method == BlendMethod::ties};
  for (const double weight : options.weights) {
    const std::uint64_t stream =
        options.seed ? stream_for(*options.seed, formula.terms.size(), key) : 0;
    formula.terms.push_back({.weight = weight, .stream = stream});
  }
  return formula;
}

/// Nearly parallel or opposite tensors stay on the straight line, from the same cosine as in
/// mergekit. The `long double` functions have no variants for newer CPUs, which could round
/// otherwise.
void bend(Formula& formula, const Products& products) {
  constexpr double kNearlyParallel = 0.9995;
  constexpr double kNearlyZero = 1e-8;
  const auto norm = [](double squares) {
    return std::sqrt(squares) > kNearlyZero ? std::sqrt(squares) : 1;
  };
  const double cosine = products.ab / norm(products.aa) / norm(products.bb);
  if (!(std::abs(cosine) <= kNearlyParallel) || products.aa + products.bb == 0) return;
  const long double angle = std::acos(static_cast<long double>(cosine));
  for (Formula::Term& term : formula.terms) {
    term.weight =
        static_cast<double>(std::sin(term.weight / formula.divisor * angle) / std::sin(angle));
  }
  formula.divisor = 1;
  formula.keeps_shared = false;
}

void measure_angles(std::vector<Job>& jobs, const RunOptions& run) {
  std::vector<Item> items;
  std::vector<DType> dtypes;
  for (const Job& job : jobs) {
    const Tensor& a = job.match->operands[0];
    const Tensor& b = job.match->operands[1];
    const DType dtype = a.dtype == b.dtype ? a.dtype : widest_like(a.dtype);
    items.push_back({values(cast(a, dtype, job.label)), values(cast(b, dtype, job.label))});
    dtypes.push_back(component(dtype));
  }
  const Pass pass(std::move(items));
  std::vector<Products> spans(pass.span_count());
  pass.run(run, [&](Span& span) {
    const DType dtype = dtypes[span.item];
    while (const auto block = span.next()) {
      spans[span.index].add(products_of({dtype, block->first.data()}, {dtype, block->second.data()},
                                        block->first.size() / width(dtype)));
    }
  });
  const std::vector<Products> products = pass.sum_by_item(
      std::move(spans), [](Products& sum, const Products& next) { sum.add(next); });
  for (std::size_t i = 0; i < jobs.size(); ++i) bend(jobs[i].formula, products[i]);
}

void measure_cuts(Job& job, double density, const RunOptions& run) {
  const std::vector<Tensor>& operands = job.match->operands;
  for (std::size_t input = 1; input < operands.size(); ++input) {
    const SourcePtr changes = values(blended({.terms = {{-1}, {1}}}, {operands[0], operands[input]},
                                             widest_like(job.dtype()), job.label));
    const std::uint64_t count = changes->size() / sizeof(double);
    const auto keep = static_cast<std::uint64_t>(density * static_cast<double>(count));
    job.formula.terms[input].cut = cut_for_largest(changes, std::max<std::uint64_t>(keep, 1), run);
  }
}

/// A large tensor gets all threads, and the others one each.
void measure_cuts(std::vector<Job>& jobs, double density, const RunOptions& run) {
  constexpr std::uint64_t kLarge = 4 << 20;
  const auto size_of = [](const Job& job) { return job.match->operands.front().numel(); };
  std::uint64_t total = 0;
  for (const Job& job : jobs) total += size_of(job) * width(job.dtype());
  std::uint64_t done = 0;
  std::vector<Job*> small;
  for (Job& job : jobs) {
    if (size_of(job) < kLarge) {
      small.push_back(&job);
      continue;
    }
    measure_cuts(job, density, run);
    if (run.progress) run.progress(done += size_of(job) * width(job.dtype()), total);
  }
  parallel_for(small.size(), thread_count(run),
               [&](std::size_t i, unsigned) { measure_cuts(*small[i], density, {1}); });
  if (run.progress) run.progress(total, total);
}

/// An input without weight has no say, even where it is not finite.
Tensor result_of(Job job) {
  std::vector<Tensor> operands;
  std::vector<Formula::Term> terms;
  for (std::size_t i = 0; i < job.formula.terms.size(); ++i) {
    if (job.formula.terms[i].weight == 0) continue;
    operands.push_back(job.match->operands[i]);
    terms.push_back(job.formula.terms[i]);
  }
  job.formula.terms = std::move(terms);
  return blended(std::move(job.formula), operands, job.dtype(), std::move(job.label));
}

/// Adding up the changes to a variance can take it below zero, and the model then gives NaN.
void warn_of_negative_variances(Blending& blending) {
  std::vector<Tensor> variances;
  std::vector<std::string> paths;
  for (const Target& target : blending.targets) {
    for (std::size_t i = 0; i < target.keys.size(); ++i) {
      const TensorNode& node = *target.set.tensors[i].node();
      if (keys::last_segment(target.keys[i]) != "running_var" || node.special) continue;
      variances.push_back(node.tensor);
      paths.push_back(target.path_of(i));
    }
  }
  const std::vector<Statistics> measured = statistics(variances, {blending.run.threads});
  for (std::size_t i = 0; i < measured.size(); ++i) {
    if (measured[i].finite.min >= 0) continue;
    blending.report.warnings.push_back(fmt::format(
        "{} is now negative in places, so BatchNorm will give NaN; --exclude '*running_var' keeps "
        "the first input's variances",
        paths[i]));
    return;
  }
}

}  // namespace

void blend_models(Blending& blending, bool only_plans) {
  const std::vector<std::vector<Match>> matches = match_tensors(blending);
  if (!blending.may_proceed()) return;
  const BlendOptions& options = blending.options;
  std::vector<Job> jobs;
  for (std::size_t set = 0; set < matches.size(); ++set) {
    const Target& target = blending.targets[set];
    for (const Match& match : matches[set]) {
      const std::size_t tensor = match.group.front();
      jobs.push_back({&match, blending.first.name() + ": " + target.path_of(tensor),
                      formula_for(options, target.keys[tensor])});
    }
  }
  if (!only_plans && options.method == BlendMethod::slerp) measure_angles(jobs, blending.run);
  if (!only_plans && options.method == BlendMethod::ties && options.density != 1) {
    measure_cuts(jobs, options.density.value_or(1), blending.run);
  }
  auto job = jobs.begin();
  for (std::size_t set = 0; set < matches.size(); ++set) {
    std::vector<Replacement> replacements;
    for (const Match& match : matches[set]) {
      replacements.push_back({match.group, result_of(std::move(*job++))});
    }
    replace_groups(blending.succession, blending.targets[set], replacements);
  }
  if (!only_plans) warn_of_negative_variances(blending);
}

}  // namespace ckpt
