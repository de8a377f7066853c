#include <ckpt/diff.h>
#include <ckpt/hash.h>
#include <ckpt/torch.h>
#include <torch/nn/module.h>

// LibTorch's logging has a macro of this name too.
#undef CHECK
#include "support.h"

namespace ckpt::test {
namespace {

std::shared_ptr<torch::nn::Module> with_head(std::int64_t classes) {
  auto head = std::make_shared<torch::nn::Module>();
  head->register_parameter("weight", at::zeros({classes, 6}, at::kDouble));
  head->register_parameter("bias", at::zeros({classes}));
  auto model = std::make_shared<torch::nn::Module>();
  model->register_module("head", head);
  return model;
}

TEST_CASE("tensors of every dtype and layout pass through ATen unchanged") {
  const TemporaryDirectory folder;
  for (const char* name : {"dtypes_classic.pt", "dtypes_v3.pt", "strides.pt", "conj_neg.pt",
                           "shared_storage.pt", "hf_sharded_bin"}) {
    INFO(std::string(name));
    save(load_state_dict(testdata("corpus/") + name), folder / "a.pt", {.replace = true});
    CHECK(diff(open(testdata("corpus/") + name), open(folder / "a.pt")).changes.empty());
  }
}

TEST_CASE("ties and views survive both ways") {
  const StateDict loaded = load_state_dict(testdata("corpus/shared_storage.pt"));
  CHECK(loaded["embed.weight"].is_alias_of(loaded["lm_head.weight"]));

  const at::Tensor z = at::randn({3, 4}, at::kComplexFloat);
  const std::vector<at::Tensor> views{z, z.detach(), z.t().conj(), at::imag(z.conj()),
                                      z.slice(1, 1, 4, 2)};
  const std::vector<Tensor> lazy = from_aten(views);
  CHECK(lazy[0].is_alias_of(lazy[1]));
  const std::vector<at::Tensor> back = to_aten(lazy);
  for (std::size_t i = 0; i < views.size(); ++i) CHECK(back[i].equal(views[i]));
}

TEST_CASE("directories are written and replaced although LibTorch brings its own std::filesystem") {
  const TemporaryDirectory folder;
  const Checkpoint model = open(testdata("corpus/hf_sharded_bin"));
  for (const std::uint64_t shard_bytes : {3000, 9000}) {
    save_shards(model, folder / "out", shard_bytes, {}, {.replace = true});
  }
  CHECK(digest_of(open(folder / "out")) == digest_of(model));
  CHECK(folder.file_count() == 1);
}

TEST_CASE("a module on a GPU loads and saves") {
  if (!at::hasCUDA()) {
    MESSAGE("skipped: it needs a GPU, and libtorch_cuda linked in");
    return;
  }
  const TemporaryDirectory folder;
  const std::string file = testdata("corpus/state_dict.pt");
  const auto model = with_head(3);
  model->to(at::kCUDA, at::kFloat);
  load(*model, file, {.strict = false});
  const StateDict state = state_dict(*model);
  CHECK(state["head.weight"].is_cuda());
  save(state, folder / "a.pt");
  CHECK(diff(open(file + ":head"), open(folder / "a.pt:head")).changes.empty());

  const at::Tensor view = at::randn({50, 60}, at::kCUDA).to(at::kBFloat16).slice(0, 3).t();
  CHECK(to_aten(from_aten({view})).front().equal(view.cpu()));
}

TEST_CASE("a load that fails leaves the module as it was") {
  const std::string good = testdata("corpus/prefix_module.pt");
  const auto model = with_head(3);
  CHECK(fails_with(Fault::refused, "unexpected: backbone.0.weight", [&] { load(*model, good); }));
  CHECK(fails_with(Fault::refused, "misshapen: head.weight",
                   [&] { load(*with_head(5), good, {.strict = false}); }));
  CHECK(fails_with(Fault::damaged, "CRC mismatch", [&] {
    load(*model, testdata("corpus/bad/flipped_byte.pt"), {.strict = false});
  }));
  CHECK(state_dict(*model)["head.bias"].equal(at::zeros({3})));

  const LoadReport report = load(*model, good, {.strict = false});
  CHECK(report.missing.empty());
  CHECK(report.unexpected.size() == 7);
  CHECK(state_dict(*model)["head.weight"].equal(
      load_state_dict(good)["head.weight"].to(at::kDouble)));
}

}  // namespace
}  // namespace ckpt::test
