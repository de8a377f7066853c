"""Every way to update weights gives what PyTorch gives."""

import copy
import math

import pytest
import torch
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
    train,
)
from torch import nn, optim
from torch.optim import lr_scheduler


class Lion(optim.Optimizer):
    """From the paper's pseudocode."""

    def __init__(self, parameters, lr, betas=(0.9, 0.99), weight_decay=0.0):
        super().__init__(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            first, second = group["betas"]
            for p in group["params"]:
                momentum = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
                direction = (first * momentum + (1 - first) * p.grad).sign()
                p -= group["lr"] * (direction + group["weight_decay"] * p)
                momentum.copy_(second * momentum + (1 - second) * p.grad)


OPTIMIZERS = {
    "adamw": (optim.AdamW, {"name": "adamw", "lr": 1e-2}),
    "adamw tuned": (
        optim.AdamW,
        {"name": "adamw", "lr": 1e-2, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.3},
    ),
    "sgd": (optim.SGD, {"name": "sgd", "lr": 0.1}),
    "momentum": (optim.SGD, {"name": "sgd", "lr": 0.03, "momentum": 0.9, "weight_decay": 0.01}),
    "nesterov": (optim.SGD, {"name": "sgd", "lr": 0.03, "momentum": 0.9, "nesterov": True}),
    "lion": (Lion, {"name": "lion", "lr": 1e-3, "weight_decay": 0.5}),
}


def after_warmup(optimizer, then):
    warmup = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10)
    return lr_scheduler.SequentialLR(optimizer, [warmup, then], [10])


# Ten epochs of five steps
SCHEDULES = {
    "constant": ({}, lambda o: lr_scheduler.LambdaLR(o, lambda _: 1)),
    "warm-up": (
        {"warmup_steps": 7},
        lambda o: lr_scheduler.LinearLR(o, 0.01, total_iters=7),
    ),
    "cosine": (
        {"name": "cosine", "warmup_epochs": 2, "warmup_start": 0.1, "min_lr_ratio": 0.05},
        lambda o: after_warmup(o, lr_scheduler.CosineAnnealingLR(o, 40, o.defaults["lr"] * 0.05)),
    ),
    "step": (
        {"name": "step", "step_size": 3, "gamma": 0.5},
        lambda o: lr_scheduler.StepLR(o, 15, 0.5),
    ),
    "multistep": (
        {"name": "multistep", "milestones": [4, 8]},
        lambda o: lr_scheduler.MultiStepLR(o, [20, 40]),
    ),
}


def python_optimizer(name, parameters):
    kind, settings = OPTIMIZERS[name]
    return kind(parameters, **{key: value for key, value in settings.items() if key != "name"})


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_fifty_steps_under_each_schedule(name):
    start, data = set_up(Regressor(norm=True), samples=37, optimizer=OPTIMIZERS[name][1])
    for out, (schedule, make_scheduler) in SCHEDULES.items():
        train(out=out, schedule=schedule, train__epochs=10)
        model = copy.deepcopy(start)
        optimizer = python_optimizer(name, model.named_parameters())
        python_steps(model, optimizer, data, 10, after_step=make_scheduler(optimizer).step)
        checkpoint = saved(out)
        assert (checkpoint["epoch"], checkpoint["global_step"]) == (10, 50)
        assert_close(checkpoint["model"], model)
        assert_close(checkpoint["optimizer"]["state"], optimizer.state_dict()["state"], 1e-4)
        group = checkpoint["optimizer"]["param_groups"][0]
        assert group["lr"] == pytest.approx(optimizer.param_groups[0]["lr"])
        assert group["param_names"] == optimizer.param_groups[0]["param_names"]


@pytest.mark.parametrize("name", ["adamw tuned", "nesterov", "lion"])
def test_python_continues_from_our_state(name):
    model, data = set_up(optimizer=OPTIMIZERS[name][1])
    train()
    model.load_state_dict(saved()["model"])
    optimizer = OPTIMIZERS[name][0](model.parameters(), lr=123.0)
    optimizer.load_state_dict(saved()["optimizer"])
    python_steps(model, optimizer, data)
    train(train__epochs=2)
    assert_close(saved()["model"], model)


@pytest.mark.parametrize("name", ["adamw", "momentum", "lion"])
@pytest.mark.parametrize("clip", ["norm", "value"])
def test_clipping(name, clip):
    model, data = set_up(optimizer=OPTIMIZERS[name][1], train={"epochs": 4, f"clip_{clip}": 0.05})
    train()
    clipper = getattr(nn.utils, f"clip_grad_{clip}_")
    optimizer = python_optimizer(name, model.parameters())
    python_steps(model, optimizer, data, 4, before_step=lambda: clipper(model.parameters(), 0.05))
    assert_close(saved()["model"], model)


def test_groups_and_freezing():
    model = Regressor()
    model.head.bias.requires_grad_(False)
    groups = [{"match": "backbone.*", "lr": 1e-4}, {"match": ["*.bias"], "weight_decay": 0}]
    _, data = set_up(model, optimizer={"weight_decay": 0.5, "groups": groups})
    train("-u", "model.freeze=*ck.weight", "-u", "optimizer.groups.0.lr=2e-2")
    python_groups = [
        {"params": [model.head.weight]},
        {"params": model.backbone.parameters(), "lr": 2e-2},
        {"params": [model.neck.bias], "weight_decay": 0},
    ]
    python_steps(model, optim.AdamW(python_groups, weight_decay=0.5), data)
    assert_close(saved()["model"], model)
    assert [group["param_names"] for group in saved()["optimizer"]["param_groups"]] == [
        ["head.weight"],
        ["backbone.0.weight", "backbone.0.bias"],
        ["neck.bias"],
    ]
    assert "matches nothing" in train(out="b", model__freeze="backbone", status=2).stderr
    shadowed = [{"match": "*"}, {"match": "neck.*"}]
    assert "earlier groups" in train(out="b", optimizer__groups=shadowed, status=2).stderr
    assert "no parameter is left" in train(out="b", model__freeze="*", status=2).stderr


def test_accumulation_equals_a_larger_batch():
    model, data = set_up(samples=43, train={"epochs": 3, "accumulate": 3})
    train()
    losses = python_steps(model, optim.AdamW(model.parameters()), data, 3, batch=24)
    assert_close(saved()["model"], model)
    assert metrics()[0]["train_loss"] == pytest.approx((24 * losses[0] + 19 * losses[1]) / 43)


@pytest.mark.parametrize("warmup", [0, 4])
def test_ema(warmup):
    model = Regressor(norm=True)
    model.register_buffer("anchors", torch.tensor([1, math.inf]))
    _, data = set_up(model, train={"epochs": 2, "ema_decay": 0.9, "ema_warmup_steps": warmup})
    train()
    ema = copy.deepcopy(model.state_dict())
    steps = iter(range(1, 11))

    def update():
        decay = 0.9 * (1 - math.exp(-next(steps) / warmup)) if warmup else 0.9
        for key, live in model.state_dict().items():
            ema[key] = decay * ema[key] + (1 - decay) * live if live.is_floating_point() else live

    python_steps(model, optim.AdamW(model.parameters()), data, 2, after_step=update)
    assert_close(saved()["ema"], ema)


def test_bfloat16_autocast():
    model, data = set_up(train={"epochs": 4}, optimizer={"name": "sgd", "lr": 0.1})
    train("--use-amp")
    train(out="float32")
    optimizer = optim.SGD(model.parameters(), 0.1)
    python_steps(torch.autocast("cpu", torch.bfloat16)(model), optimizer, data, 4)
    assert_close(saved()["model"], model)
    with pytest.raises(AssertionError):
        assert_close(saved("float32")["model"], model)


@pytest.mark.parametrize("name", ["adamw", "momentum", "lion"])
def test_float16_scales_the_loss_and_skips_overflows(name):
    class Loud(Regressor):
        def forward(self, x, y):
            return 50 * super().forward(x, y)

    settings = {"epochs": 3, "amp": "float16", "clip_norm": 1.0}
    model, data = set_up(Loud(), optimizer=OPTIMIZERS[name][1], train=settings)
    train()
    optimizer = python_optimizer(name, model.parameters())
    scaler = torch.amp.GradScaler("cpu")
    for step in range(15):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(**rows(data, step % 5 * 8, step % 5 * 8 + 8))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    assert 64 < scaler.get_scale() < 65536
    assert saved()["scaler"] == scaler.state_dict()
    assert_close(saved()["model"], model, 2e-4)


def test_a_gradient_laid_out_unlike_its_parameter():
    class Transposing(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(6, 2).T)
            self.table = nn.Embedding(2, 2, sparse=True)

        def forward(self, x, y):
            return (x @ self.weight.T + self.table((x[:, 0] > 0).long()) - y).square().mean()

    model, data = set_up(Transposing())
    train()
    model.table.sparse = False
    python_steps(model, optim.AdamW(model.parameters()), data)
    assert_close(saved()["model"], model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_updates_too_small_for_16_bits_add_up(dtype):
    model, data = Regressor().to(dtype), regression_data(40)
    export(model, {name: tensor.to(dtype) for name, tensor in data.items()})
    optimizer = {"name": "sgd", "lr": 1e-3, "momentum": 0.5}
    configure(optimizer=optimizer, train={"epochs": 100, "ema_decay": 0.999})
    train()
    start = copy.deepcopy(model.float())
    python_steps(model, optim.SGD(model.parameters(), 1e-3, 0.5), data, 100)
    for key, before in start.state_dict().items():
        moved = model.state_dict()[key] - before
        assert (saved()["model"][key] - before - moved).norm() < 0.05 * moved.norm()
        assert 0.1 < (saved()["ema"][key] - before).norm() / moved.norm() < 0.5
