"""What a run shows and leaves."""

import json
import re
import resource
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from runs import (
    Regressor,
    arguments,
    metrics,
    python_steps,
    regression_data,
    saved,
    set_up,
    set_up_images,
    train,
)
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tools import BIN, command, on_terminal, run


def test_the_files_of_a_run():
    set_up(train={"epochs": 5, "keep": 2})
    done = train("-u", "model.freeze=neck.*")
    names = {re.sub(r"[\d.]{10,}", "", path.name) for path in Path("out").glob("[!.]*")}
    assert names == {
        *("last.pth", "best.pth", "step-00000020.pth", "metrics.jsonl", "config.resolved.json"),
        *("command.txt", "model_summary.txt", "train.log", "events.out.tfevents"),
    }
    assert "model.freeze=neck.*" in shlex.split(Path("out/command.txt").read_text())
    assert [
        line.split() for line in Path("out/model_summary.txt").read_text().splitlines()[1:]
    ] == [
        ["backbone", "112", "112", "0"],
        ["neck", "272", "0", "0"],
        ["head", "34", "34", "0"],
        ["total", "418", "146", "0"],
    ]
    assert done.stdout.splitlines()[4].startswith("epoch=5\tglobal_step=25\ttrain_loss=")
    assert "epoch=5 global_step=25" in Path("out/train.log").read_text()
    run("verify", "--strict", "out/last.pth", "--like", "model.pt2")


def test_best_follows_the_metric_of_the_chosen_weights():
    val = regression_data(9, "val.safetensors")
    val["y"] = torch.zeros(9, 2)
    save_file(val, "val.safetensors")
    model, _ = set_up(
        data={"val": "val.safetensors"},
        optimizer={"lr": 0.05},
        train={"epochs": 21, "eval_every": 2, "ema_decay": 0.5, "save_every_epochs": 100},
    )
    for weights in ("ema", "model"):
        train(out=weights, train__eval_weights=weights)
        judged = [line for line in metrics(weights) if "val_loss" in line]
        assert [line["epoch"] for line in judged] == [*range(2, 21, 2), 21]
        best = min(judged, key=lambda line: line["val_loss"])
        assert saved(weights, "best.pth")["epoch"] == best["epoch"] < 21
        model.load_state_dict(saved(weights, "best.pth")[weights])
        assert model(**val).item() == pytest.approx(best["val_loss"])
        options = ("--eval-only", "--json", "-t", f"{weights}/best.pth")
        alone = train(*options, train__eval_weights=weights, model__reinit="head.*").stdout
        assert json.loads(alone) == {"val_loss": pytest.approx(best["val_loss"])}
    assert not Path("out").exists()


def test_tensorboard_reads_the_events_of_a_resumed_run():
    model, data = set_up(train={"epochs": 2, "log_every": 1})
    train()
    train("-r", "out/step-00000005.pth", train__epochs=3)
    events = EventAccumulator("out").Reload()
    losses = python_steps(model, torch.optim.AdamW(model.parameters()), data, 3)
    assert [event.step for event in events.Scalars("train/loss")] == list(range(1, 16))
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(losses, 1e-5)
    assert events.Scalars("train/lr")[0].value == pytest.approx(1e-3)
    assert [event.step for event in events.Scalars("epoch/train_loss")] == [5, 10, 15]


def test_a_terminal_gets_a_progress_bar():
    set_up()
    shown = on_terminal(command("train", *arguments()))
    assert re.search(
        r"\[#*-*\] epoch 1/1 1/5  loss [\d.]+  [\d.]+ samples/s  0:00:\d\d left", shown
    )
    assert "\r" not in train(out="b").stderr


def test_a_dry_run_writes_nothing():
    set_up_images()
    assert "all is in order" in train("--dry-run").stderr
    torch.save(Regressor().state_dict(), "w.pth")
    assert "missing: 0.weight" in train("--dry-run", "-t", "w.pth", status=1).stderr
    assert not Path("out").exists()


def test_a_profile_names_phases_and_operators():
    set_up_images(train={"ema_decay": 0.9})
    times = json.loads(train("--profile", "--json", "--nproc", 2).stdout)
    assert list(times["phase"]) == ["data", "forward", "backward", "exchange", "optimizer", "EMA"]
    assert {"aten::conv2d", "ConvolutionBackward0"} <= set(times["operator"])
    assert train("--profile").stdout.startswith("phase\tdata\t")
    assert not Path("out").exists()


def test_a_failed_save_fails_the_run():
    set_up(train={"epochs": 50})
    done = run("train", *arguments(), status=2, preexec_fn=limit_files_to_8_kb)
    assert "best.pth: cannot write" in done.stderr


def limit_files_to_8_kb():
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))


def test_an_installed_trainer_runs():
    set_up()
    subprocess.run(["cmake", "--install", BIN.parent, "--prefix", "usr"], check=True)
    subprocess.run(["usr/bin/ckpt-train", *arguments()], check=True)
    assert saved()["epoch"] == 1


def test_a_figure_of_the_programs_own_needs_a_direction():
    class Scored(Regressor):
        def forward(self, x, y):
            loss = super().forward(x, y)
            return {"loss": loss, "score": -loss.detach()}

    set_up(
        Scored(), data={"val": "train.safetensors"}, train={"epochs": 3, "best_metric": "val_score"}
    )
    assert "set train.best_mode" in train(status=2).stderr
    train(train__best_mode="max")
    assert saved(name="best.pth")["epoch"] == 3
