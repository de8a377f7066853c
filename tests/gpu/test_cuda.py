"""What only a GPU can show. `make check-gpu` runs these, and they are skipped elsewhere."""

import copy
import os
import signal
from pathlib import Path

import pytest
import torch
from runs import (
    Regressor,
    assert_close,
    assert_same_run,
    export,
    metrics,
    python_steps,
    rows,
    saved,
    set_up,
    set_up_images,
    start,
    train,
    wait_until,
)
from test_distributed import Partly, free_port
from test_optimizers import OPTIMIZERS
from test_programs import Everything, assert_same_step, gpt2, resnet, vit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def used_a_graph(out="out"):
    return "CUDA graph" in Path(out, "train.log").read_text()


@pytest.mark.parametrize("make", [resnet, vit, gpt2])
def test_a_cpu_export_gives_pythons_gradients(make, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, data = make()
    export(model, rows(data, 0, 3))
    assert_same_step(model, data, 1e-3, "cuda", train__tf32=False)


def test_a_gpu_export_runs_on_the_cpu():
    model, data = vit()
    export(copy.deepcopy(model).cuda(), {name: value.cuda() for name, value in data.items()})
    assert_same_step(model, data)


@pytest.mark.parametrize("name", ["adamw", "nesterov", "lion"])
def test_training_matches_the_cpu(name):
    settings = {"epochs": 10, "clip_norm": 0.5, "ema_decay": 0.9, "tf32": False}
    set_up(Regressor(norm=True), 37, optimizer=OPTIMIZERS[name][1], train=settings)
    train(out="cpu")
    train(device="cuda")
    assert used_a_graph()
    for part in ("model", "ema"):
        assert_close(saved()[part], saved("cpu")[part], 1e-4)


def test_bfloat16_matches_pythons_autocast():
    model, data = set_up(train={"epochs": 4}, optimizer={"name": "sgd", "lr": 0.1})
    train("--use-amp", device="auto")
    data = {name: value.cuda() for name, value in data.items()}
    optimizer = torch.optim.SGD(model.cuda().parameters(), 0.1)
    python_steps(torch.autocast("cuda", torch.bfloat16)(model), optimizer, data, 4)
    assert_close(saved()["model"], model, 1e-4)


@pytest.mark.parametrize("amp", ["off", "bfloat16", "float16"])
def test_graphs_and_resuming_change_no_bit(amp):
    settings = {"epochs": 8, "amp": amp, "deterministic": True, "channels_last": True}
    data = {"batch_size": 4, "crop_scale": [0.5, 1], "flip": True}
    set_up_images(data=data, optimizer={"lr": 0.02}, train=settings | {"ema_decay": 0.5})
    train(device="cuda", out="eager", train__cuda_graph=False)
    train(device="cuda", train__epochs=3)
    train(device="cuda")
    assert used_a_graph() and not used_a_graph("eager")
    assert_same_run("out", "eager")
    assert metrics()[-1]["top1"] == 1


def test_a_model_that_waits_for_the_device_is_not_captured():
    data = {"Tokens": torch.arange(40) % 5, "input": torch.randn(40, 6)}
    set_up()
    torch.save(data, "train.pt")
    export(Everything(), rows(data, 0, 4))
    train(device="cuda", data__train="train.pt")
    assert not used_a_graph()


def test_a_run_moves_between_devices_only_when_told_to():
    set_up()
    train(device="cuda")
    assert "device: was cuda, is now cpu" in train(train__epochs=2, status=1).stderr
    train("--allow-change", "device", train__epochs=2)
    assert "AddmmBackward0" in train("--profile", out="b", device="cuda").stdout


def two_nccl_ranks(monkeypatch, **settings):
    """As two nodes. NCCL lets them share a GPU if it takes them for different machines."""
    port, processes = free_port(), []
    for rank in (0, 1):
        monkeypatch.setenv("NCCL_HOSTID", f"node{rank}")
        monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
        monkeypatch.setenv("NCCL_IB_DISABLE", "1")
        place = ("--nnodes", 2, "--node-rank", rank, "--master-addr", "127.0.0.1")
        device = f"cuda:{rank % torch.cuda.device_count()}"
        options = (*place, "--master-port", port, "--timeout", 60)
        processes.append(start(*options, device=device, **settings))
    return processes


def finish(processes):
    for process in processes:
        assert process.wait(120) == 0, process.stderr.read()


def test_two_nccl_ranks_match_one_with_twice_the_batch(monkeypatch):
    optimizer = {"name": "sgd", "lr": 0.01, "momentum": 0.9}
    data = {"shuffle": True, "val": "train.safetensors"}
    set_up(Partly(), 49, data=data, optimizer=optimizer, train={"epochs": 3, "tf32": False})
    finish(two_nccl_ranks(monkeypatch))
    train(out="one", device="cuda", data__batch_size=16)
    assert_close(saved()["model"], saved("one")["model"])
    assert metrics()[-1]["val_loss"] == pytest.approx(metrics("one")[-1]["val_loss"], rel=1e-4)


def test_a_dead_nccl_rank_ends_the_other_and_the_run_resumes_exactly(monkeypatch):
    set_up(Regressor(0.3, norm=True), 800, train={"epochs": 6, "amp": "float16"})
    finish(two_nccl_ranks(monkeypatch, out="unbroken"))
    first, second = two_nccl_ranks(monkeypatch)
    wait_until(Path("out/last.pth").exists, first)
    os.kill(second.pid, signal.SIGKILL)
    assert first.wait(30) == 2
    finish(two_nccl_ranks(monkeypatch))
    assert_same_run("out", "unbroken")
