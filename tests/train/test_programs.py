"""Exported models compute here what they compute in Python."""

import collections
import json
import zipfile
from pathlib import Path

import pytest
import timm
import torch
import transformers
from runs import (
    Regressor,
    assert_close,
    configure,
    export,
    metrics,
    python_steps,
    regression_data,
    rows,
    saved,
    set_up,
    set_up_images,
    train,
)
from safetensors.torch import save_file
from torch import nn

from tools import run


class WithLoss(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, images, labels):
        return nn.functional.cross_entropy(self.net(images), labels)


def resnet():
    model = timm.create_model("resnet18", num_classes=5, zero_init_last=False, drop_path_rate=0.2)
    return WithLoss(model), {"images": torch.randn(5, 3, 48, 48), "labels": torch.arange(5)}


def vit():
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=3, attn_drop_rate=0.1)
    return WithLoss(model), {"images": torch.randn(5, 3, 32, 32), "labels": torch.arange(5)}


def gpt2():
    config = transformers.GPT2Config(
        n_layer=2, n_head=2, n_embd=32, vocab_size=99, n_positions=32, use_cache=False
    )
    tokens = torch.randint(99, (5, 12))
    return transformers.GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens.clone()}


def assert_same_step(model, data, tolerance=1e-5, device="cpu", **settings):
    """After one step, SGD's momentum is the gradient. Dropout draws the same numbers."""
    save_file(data, "train.safetensors")
    configure(optimizer={"name": "sgd", "momentum": 0.5}, train={"seed": 7})
    train(device=device, **settings)
    torch.manual_seed(7)
    output = model.train().to(device)(**{name: value.to(device) for name, value in data.items()})
    loss = output if torch.is_tensor(output) else output["loss"]
    loss.backward()
    checkpoint = saved()
    names = checkpoint["optimizer"]["param_groups"][0]["param_names"]
    assert names == [name for name, _ in model.named_parameters()]
    assert metrics()[0]["train_loss"] == pytest.approx(loss.item(), rel=tolerance)
    for i, (name, parameter) in enumerate(model.named_parameters()):
        gradient = checkpoint["optimizer"]["state"][i]["momentum_buffer"]
        expected = torch.zeros_like(gradient) if parameter.grad is None else parameter.grad.cpu()
        assert (gradient - expected).norm() <= tolerance * expected.norm() + 1e-7, name
    buffers = {key: value for key, value in model.named_buffers() if key in checkpoint["model"]}
    assert_close({key: checkpoint["model"][key] for key in buffers}, buffers, tolerance)
    model.load_state_dict(checkpoint["model"])


@pytest.mark.parametrize("make", [resnet, vit, gpt2])
def test_loss_and_gradients_of_real_architectures(make):
    model, data = make()
    export(model, rows(data, 0, 3))
    assert_same_step(model, data)


def test_channels_last_under_a_view():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(3, 4, 3), nn.Linear(64, 5)

        def forward(self, x):
            return self.head(self.convolution(x).view(x.shape[0], -1))

    model, data = (
        WithLoss(Viewing()),
        {"images": torch.randn(5, 3, 6, 6), "labels": torch.arange(5)},
    )
    export(model, data)
    assert_same_step(model, data, train__channels_last=True)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.embedding.weight
        self.norm, self.unused = nn.BatchNorm1d(4), nn.Linear(2, 2)
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("scale", torch.full([4], 2.0), persistent=False)
        self.plain = torch.arange(4.0)

    def forward(self, Tokens, input, power=2):
        x = self.norm(self.embedding(Tokens)) * self.scale + self.plain
        x = x + torch.tensor([1, 2, 3, torch.inf]).clamp(max=4)
        with torch.no_grad():
            self.total[1:] += x.mean(0)[1:]
            detached = x * 2
        with torch.autocast("cpu", torch.bfloat16):
            rough = (x @ x.T).float()
        chosen = torch.cond(x.sum() > 0, lambda a: a + 1, lambda a: a - 1, (x,))
        first, second = input.split([1, input.shape[1] - 1], 1)
        size = input.shape[1] // 2 + input.shape[0] % 3
        noise = torch.ones(size).sum() / x.shape[0] * Tokens.max().item() + first[Tokens > 1].sum()
        logits = self.head(x * detached + chosen)
        return {"loss": logits.pow(power).mean() + rough.mean() + noise * second.mean()}


def test_the_odd_corners_of_a_graph():
    model = Everything()
    example = {"Tokens": torch.arange(3), "input": torch.randn(3, 6)}
    export(model, example | {"power": 2}, dynamic=(0, 1))
    assert_same_step(model, {"Tokens": torch.arange(5), "input": torch.randn(5, 9)})
    tied = saved()["model"]
    assert tied["head.weight"].data_ptr() == tied["embedding.weight"].data_ptr()


def test_a_functional_graph_updates_its_buffers():
    model, data = Regressor(norm=True), regression_data(8)
    torch.export.save(export(model, data).run_decompositions(), "model.pt2")
    assert_same_step(model, data)


def test_recurrent_and_attention_layers():
    class Sequence(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 8, batch_first=True)
            self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, x):
            return self.encoder(self.lstm(x)[0])[..., 0].square().mean()

    model, data = Sequence(), {"x": torch.randn(5, 3, 4)}
    export(model, data, dynamic=())
    assert_same_step(model, data, 1e-4, data__batch_size=5)


Pair = collections.namedtuple("Pair", ["fit", "size"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_programs.Pair")


@pytest.mark.parametrize(
    ("wrap", "objective", "names"),
    [
        (lambda a, b: {"a": a, "b": b, "logits": a.expand(3)}, lambda a, b: a + b, {"a", "b"}),
        (lambda a, b: {"a": a, "loss": b}, lambda a, b: b, {"a"}),
        (lambda a, b: {"loss_total": a, "b": b[None]}, lambda a, b: a, {"b"}),
        (Pair, lambda a, b: a + b, {"fit", "size"}),
    ],
)
def test_dicts_of_losses(wrap, objective, names):
    class Two(Regressor):
        combine = staticmethod(wrap)

        def forward(self, x, y):
            return self.combine(super().forward(x, y), self.head.weight.square().sum())

    model, data = set_up(Two())
    train()
    model.combine = objective
    python_steps(model, torch.optim.AdamW(model.parameters()), data)
    assert_close(saved()["model"], model)
    logged = {key.removeprefix("train_") for key in metrics()[0] if key.startswith("train_")}
    assert logged == names | {"loss"}


def test_arguments_in_a_dict_have_dotted_names():
    class Nested(Regressor):
        def forward(self, x, targets):
            return super().forward(x, targets["y"])

    model, data = Nested(), regression_data(16)
    export(model, (data["x"], {"y": data["y"]}))
    torch.save({"targets": {"y": data["y"].double()}, "x": data["x"]}, "train.pt")
    configure(data={"train": "train.pt"})
    train()
    loss = lambda x, y: model(x, {"y": y})  # noqa: E731
    python_steps(loss, torch.optim.AdamW(model.parameters()), data)
    assert_close(saved()["model"], model)


def test_a_fixed_batch_size_is_the_default_and_validation_counts_every_sample():
    model, data, val = Regressor(), regression_data(23), regression_data(13, "val.safetensors")
    export(model, rows(data, 0, 5), dynamic=())
    configure(data={"batch_size": None, "val": "val.safetensors"})
    assert "leaves out its last 3 samples" in train().stderr
    python_steps(model, torch.optim.AdamW(model.parameters()), rows(data, 0, 20), batch=5)
    assert_close(saved()["model"], model)
    assert metrics()[0]["val_loss"] == pytest.approx(model(**val).item())
    assert "dimension 0 of x must be 5" in train(out="b", data__batch_size=4, status=2).stderr


def test_batch_norm_never_gets_a_lone_value():
    set_up(Regressor(norm=True), samples=17)
    assert "leaves out its last 1 sample" in train().stderr
    assert "more than one value" in train(out="b", data__batch_size=1, status=2).stderr


def test_a_size_that_tracing_froze_is_refused():
    class Frozen(nn.Linear):
        def forward(self, x):
            return super().forward(x[:, :2]).sum() / int(x.shape[1] ** 0.5)

    export(Frozen(2, 1), {"x": torch.ones(3, 17)}, dynamic=(0, 1))
    configure()
    save_file({"x": torch.ones(8, 20)}, "train.safetensors")
    train()
    save_file({"x": torch.ones(8, 30)}, "train.safetensors")
    assert "traced on the condition" in train(out="b", status=2).stderr


def test_derived_and_bounded_sizes():
    class Summing(nn.Linear):
        def forward(self, x):
            return (x.sum() * self.weight).sum()

    shapes = {"x": {0: torch.export.Dim("batch"), 1: 4 * torch.export.Dim("n", min=3, max=6)}}
    program = torch.export.export(Summing(1, 1), (torch.ones(3, 16),), dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")
    configure()
    for size, complaint in ((20, ""), (18, "multiple of 4"), (8, "least 12"), (28, "most 24")):
        save_file({"x": torch.ones(9, size)}, "train.safetensors")
        assert complaint in train("--dry-run", status=2 if complaint else 0).stderr


@torch.library.custom_op("ours::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def rewrite_graph(edit):
    with zipfile.ZipFile("model.pt2") as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    graph = json.loads(records["model/models/model.json"])
    edit(graph)
    records["model/models/model.json"] = json.dumps(graph)
    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, content in records.items():
            archive.writestr(name, content)


def test_every_unsupported_node_is_named_at_the_start():
    class Doubling(nn.Module):
        def forward(self, x):
            return twice(x)

    model = Regressor()
    model.backbone.append(Doubling())
    set_up(model)

    def edit(graph):
        nodes = graph["graph_module"]["graph"]["nodes"]
        nodes[0]["target"] = "torch.ops.aten.from_file.default"
        nodes[1]["target"] = "os.system"

    rewrite_graph(edit)
    complaint = train(status=2).stderr
    assert "torch.ops.ours.twice.default in backbone.4" in complaint
    assert "from_file" in complaint and "os.system" in complaint
    assert not Path("out").exists()


def test_what_is_not_a_program():
    model, _ = set_up()
    rewrite_graph(lambda graph: graph["schema_version"].update(major=9))
    assert "schema version 9" in train(status=2).stderr
    rewrite_graph(lambda graph: graph.pop("graph_module"))
    assert "model.pt2: its graph is not valid" in train(status=2).stderr
    torch.save(model.state_dict(), "model.pt2")
    assert "model.pt2: not a program" in train(status=2).stderr


@pytest.mark.parametrize("settings", [{"dropout": 0.5}, {"norm": True}])
def test_validation_needs_a_graph_in_eval_mode(settings):
    model, data = set_up(Regressor(**settings), data={"val": "train.safetensors"})
    assert "model.eval_program" in train(status=2).stderr
    assert "training mode" in train(model__eval_program="model.pt2", status=2).stderr
    export(Regressor(**settings), data, "eval.pt2", training=False)
    train(model__eval_program="eval.pt2")
    model.load_state_dict(saved()["model"])
    assert metrics()[0]["val_loss"] == pytest.approx(model.eval()(**data).item())


def test_validation_leaves_training_as_it_was():
    class Noisy(Regressor):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x, y):
            self.calls += 1
            return super().forward(x + torch.randn_like(x), y)

    set_up(Noisy(), train={"epochs": 3})
    train(out="without")
    train(data__val="train.safetensors")
    run("diff", "out/last.pth:model", "without/last.pth:model")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"x": torch.ones(9, 6)}, "argument y; it has x"),
        ({"x": torch.ones(9, 6), "y": torch.ones(8, 2)}, "y has 8 samples, but x has 9"),
        ({"x": torch.ones(9, 7), "y": torch.ones(9, 2)}, "dimension 1 of x must be 6"),
        ({"x": torch.ones(9, 6).byte(), "y": torch.ones(9, 2)}, "x is uint8"),
        ({"x": torch.ones(0, 6), "y": torch.ones(0, 2)}, "no samples"),
    ],
)
def test_data_that_does_not_suit_the_program(data, complaint):
    set_up()
    save_file(data, "train.safetensors")
    assert complaint in train(status=2).stderr


def test_a_large_file_is_read_a_batch_at_a_time():
    class Wide(nn.Linear):
        def forward(self, x):
            return super().forward(x[:, -2:]).square().mean()

    model, data = Wide(2, 1), {"x": torch.randn(300, 60_000)}
    export(model, rows(data, 0, 2))
    torch.save(data, "train.pt")
    configure(data={"train": "train.pt"})
    train()
    python_steps(model, torch.optim.AdamW(model.parameters()), data)
    assert_close(saved()["model"], model)


def test_a_write_through_a_view_is_never_lost():
    class Writing(nn.Conv2d):
        def forward(self, x):
            maps = super().forward(x)
            maps.view(x.shape[0], -1)[:, :2].mul_(10)
            return maps.square().mean()

    model, data = Writing(3, 4, 3), {"x": torch.randn(5, 3, 6, 6)}
    export(model, data)
    assert_same_step(model, data)
    assert "through a view" in train(out="b", train__channels_last=True, status=2).stderr


def test_outputs_that_could_be_misread_are_refused():
    class Tupled(Regressor):
        def forward(self, x, y):
            return super().forward(x, y), self.head.bias.sum()

    set_up(Tupled())
    assert "return a dict" in train(status=2).stderr

    class Featured(nn.Linear):
        def forward(self, images):
            return images.mean((2, 3)), super().forward(images.mean((2, 3)))

    set_up_images(Featured(3, 3))
    assert "could be the logits" in train(status=2).stderr
