"""Several ranks, on Gloo over loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from runs import (
    Regressor,
    arguments,
    assert_close,
    assert_same_run,
    metrics,
    regression_data,
    saved,
    set_up,
    start,
    train,
    wait_until,
)
from torch import nn

from tools import BIN, command


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def node(number, port, *options, **settings):
    meeting = ("--master-addr", "127.0.0.1", "--master-port", port)
    return start("--nnodes", 2, "--node-rank", number, *meeting, *options, **settings)


def ranks_of(launcher):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text()
    return [int(pid) for pid in children.split()]


class Partly(Regressor):
    """Large enough for several buckets, with a part that is unused and one that only some use."""

    def __init__(self):
        super().__init__()
        self.neck = nn.Sequential(nn.Linear(16, 20_000), nn.Tanh(), nn.Linear(20_000, 16))
        self.unused = nn.Linear(3, 3)
        self.wide = nn.Parameter(torch.ones(2, dtype=torch.float64))

    def forward(self, x, y):
        return super().forward(x, y) + (x[:, :2] * self.wide).square().mean().float()


@pytest.mark.parametrize(("ranks", "accumulate", "samples"), [(2, 1, 45), (3, 2, 49)])
def test_ranks_match_one_rank_with_their_whole_batch(ranks, accumulate, samples):
    regression_data(7, "val.safetensors")
    model, _ = set_up(
        Partly(),
        samples,
        data={"shuffle": True, "val": "val.safetensors"},
        optimizer={"name": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 0.1},
        train={"epochs": 3, "clip_norm": 0.5, "ema_decay": 0.9},
    )
    train("--nproc", ranks, data__batch_size=4, train__accumulate=accumulate)
    train(out="one", data__batch_size=4 * ranks * accumulate)
    for part in ("model", "ema"):
        assert_close(saved()[part], saved("one")[part])
    assert torch.equal(saved()["model"]["unused.weight"], model.unused.weight)
    for ours, theirs in zip(metrics(), metrics("one"), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-4)


def test_every_rank_gets_the_first_ranks_buffers():
    class Centring(Regressor):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(6))

        def forward(self, x, y):
            loss = super().forward(x - self.centre, y)
            self.centre.copy_(x.mean(0))
            return loss

    model, data = set_up(Centring(), 48, optimizer={"name": "sgd", "lr": 0.1})
    train("--nproc", 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for first in (0, 16, 32):
        optimizer.zero_grad()
        centre = model.centre.clone()
        for rank in (1, 0):
            model.centre.copy_(centre)
            own = {name: tensor[first + rank : first + 16 : 2] for name, tensor in data.items()}
            (model(**own) / 2).backward()
        optimizer.step()
    assert_close(saved()["model"], model)


def test_nodes_and_torchrun_train_as_nproc_does():
    set_up(Regressor(0.2, norm=True), 48, train={"epochs": 2})
    train("--nproc", 2, "-j", 1, out="nproc")
    for epochs in (1, 2):
        port = free_port()
        nodes = [node(i, port, "-j", 1, out=f"node{i}", train__epochs=epochs) for i in (1, 0)]
        assert [process.wait(120) for process in nodes] == [0, 0]
    assert_same_run("node0", "nproc")
    assert not Path("node1").exists()

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    line = torchrun + meeting + command("train", *arguments("-j", 1))
    subprocess.run(line, check=True, timeout=120)
    assert_same_run("out", "nproc")


def test_nodes_that_disagree_do_not_train():
    set_up()
    port = free_port()
    first, second = node(0, port), node(1, port, optimizer__lr=0.5)
    assert (first.wait(60), second.wait(60)) == (2, 2)
    assert "differs from rank 0 in optimizer.lr" in second.stderr.read()


def test_a_missing_node_times_out():
    set_up()
    with node(0, free_port(), "--timeout", 1) as alone:
        assert alone.wait(60) == 2
        assert "cannot meet the other ranks" in alone.stderr.read()


def test_a_signal_ends_the_wait_for_it():
    set_up()
    with node(0, free_port()) as alone:
        wait_until(lambda: len(os.listdir(f"/proc/{alone.pid}/task")) > 1, alone)
        alone.terminate()
        assert alone.wait(30) == 128 + signal.SIGTERM


def test_a_run_on_one_machine_listens_only_on_loopback():
    set_up(train={"epochs": 100_000})
    with start("--nproc", 2) as launcher:
        wait_until(Path("out/last.pth").exists, launcher)
        links = [link for pid in ranks_of(launcher) for link in Path(f"/proc/{pid}/fd").iterdir()]
        sockets = {os.path.realpath(link).rpartition("socket:")[2].strip("[]") for link in links}
        tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
        launcher.kill()
    rows = [line.split() for line in tables.splitlines()]
    listening = {row[1].split(":")[0] for row in rows if row[3] == "0A" and row[9] in sockets}
    assert listening == {"0100007F"}


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_others(victim):
    set_up(train={"epochs": 100_000})
    with start("--nproc", 2) as launcher:
        wait_until(Path("out/last.pth").exists, launcher)
        ranks = ranks_of(launcher)
        os.kill(ranks[victim], signal.SIGKILL)
        assert launcher.wait(30) == 2
        assert f"rank {victim} died: Killed" in launcher.stderr.read()
    assert not any(Path(f"/proc/{pid}").exists() for pid in ranks)


def test_a_dead_node_ends_the_other():
    set_up(train={"epochs": 100_000})
    port = free_port()
    with node(0, port) as first, node(1, port) as second:
        wait_until(Path("out/last.pth").exists, first)
        second.kill()
        assert first.wait(30) == 2
        assert "another rank has died" in first.stderr.read()


@pytest.mark.parametrize("nodes", [1, 2])
def test_auto_retry_resumes(nodes):
    set_up(Regressor(0.2), 800, train={"epochs": 8})
    train("--nproc", 2, "-j", 1, out="unbroken")
    retry, port = ("--auto-retry", 1, "-j", 1), free_port()
    launchers = (
        [node(i, port, *retry) for i in (0, 1)] if nodes == 2 else [start("--nproc", 2, *retry)]
    )
    wait_until(Path("out/last.pth").exists, launchers[0])
    os.kill(ranks_of(launchers[-1])[-1], signal.SIGKILL)
    assert [launcher.wait(120) for launcher in launchers] == [0] * nodes
    assert "starting again" in launchers[0].stderr.read()
    assert_same_run("out", "unbroken")


def test_the_last_retry_that_fails_is_a_failure():
    set_up(train={"epochs": 100_000})
    with start("--auto-retry", 1) as launcher:
        killed = set()
        while launcher.poll() is None:
            for pid in set(ranks_of(launcher)) - killed:
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
            time.sleep(0.01)
    assert (launcher.returncode, len(killed)) == (2, 2)


@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch has no CUDA")
def test_the_nccl_path_is_linked():
    module = BIN.parent / "lib" / "ckpt" / "libckpt-train-cuda.so"
    report = subprocess.check_output(["ldd", "-r", module], text=True, stderr=subprocess.STDOUT)
    assert "libnccl" in report and "undefined symbol" not in report and "not found" not in report
    assert b"ProcessGroupNCCL" in module.read_bytes()
