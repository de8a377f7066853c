#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "data/sampler.h"
#include "program/expression.h"
#include "random.h"

namespace ckpt::train {
namespace {

/// What all ranks take in each step, sorted.
std::vector<std::vector<std::int64_t>> steps_of(Sampler sampler, std::int64_t done = 0) {
  std::vector<std::vector<std::int64_t>> steps(sampler.steps_for(sampler.epoch_samples() - done));
  for (sampler.rank = 0; sampler.rank < sampler.ranks; ++sampler.rank) {
    const Shard shard = sampler.shard(3, done);
    for (std::int64_t number = 0; number < shard.batches(); ++number) {
      for (const Sample& sample : shard.batch(number)) {
        steps.at(number / sampler.accumulate).push_back(sample.index);
      }
    }
  }
  for (auto& step : steps) std::ranges::sort(step);
  return steps;
}

TEST_CASE("ranks share out the steps of one rank, from wherever they resume") {
  Random random({1});
  for (int trial = 0; trial < 300; ++trial) {
    const Sampler many{.dataset_size = 1 + random.below(200),
                       .batch_size = 1 + random.below(9),
                       .ranks = static_cast<int>(1 + random.below(5)),
                       .accumulate = 1 + random.below(3),
                       .shuffle = true,
                       .seed = random.next()};
    const Sampler one{many.dataset_size, many.step_samples(), 0, 1, 1, true, many.seed};
    auto steps = steps_of(many);
    REQUIRE(steps == steps_of(one));

    std::vector<std::int64_t> seen;
    for (const auto& step : steps) seen.insert(seen.end(), step.begin(), step.end());
    std::ranges::sort(seen);
    std::vector<std::int64_t> all(many.dataset_size);
    std::iota(all.begin(), all.end(), 0);
    REQUIRE(seen == all);

    const std::int64_t done = random.below(many.epoch_steps());
    steps.erase(steps.begin(), steps.begin() + done);
    REQUIRE(steps_of(many, done * many.step_samples()) == steps);
  }
}

TEST_CASE("the generator is SplitMix64, on which stored runs depend") {
  Random random({});
  CHECK(random.next() == 0xE220A8397B1DCDAF);
  CHECK(random.next() == 0x6E789E6AA1B965F4);
}

TEST_CASE("guards mean what they mean in Python") {
  const auto value_of = [](const std::string& text) {
    return evaluate_expression(text, [](const std::string& name) {
      return name == "t.boxes:1" || name == "s0" ? std::optional(7.0) : std::nullopt;
    });
  };
  CHECK(value_of("1 + 2 * 3 - 4 - 5") == -2);
  CHECK(value_of("-2 ** 2 + 2 ** 3 ** 2") == 508);
  CHECK(value_of("-7 // 2") == -4);
  CHECK(value_of("-7 % 3") == 2);
  CHECK(value_of("not 1 == 2 and 3 <= 3 or 1 > 2") == 1);
  CHECK(value_of("max(1, math.trunc(torch.sym_float(L['t']['boxes'].size()[1]) ** 0.5))") == 2);
  CHECK(value_of("Add(Mul(Integer(4), Symbol('s0', positive=True)), Integer(-1))") == 27);
  for (const char* unknown :
       {"", "1 +", "L['x'].size()[0]", "L['t'].stride()[0]", "open(1)", "pow(1)"}) {
    CHECK(!value_of(unknown));
  }
  CHECK(!value_of(std::string(100'000, '(')));
}

}  // namespace
}  // namespace ckpt::train
