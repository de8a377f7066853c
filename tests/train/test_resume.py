"""A run that is stopped, killed or damaged ends where an unbroken one ends."""

import copy
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from runs import (
    Regressor,
    arguments,
    assert_close,
    assert_same_run,
    export,
    metrics,
    python_steps,
    regression_data,
    saved,
    set_up,
    set_up_images,
    start,
    train,
    wait_until,
)
from safetensors.torch import save_file
from torch import optim

from tools import TESTDATA, command, flip_a_bit_of, run


def set_up_everything_random(epochs):
    set_up_images(
        per_class=11,
        data={"batch_size": 3, "crop_scale": [0.3, 1], "flip": True},
        schedule={"name": "cosine", "warmup_steps": 5},
        train={"epochs": epochs, "ema_decay": 0.9, "save_every_steps": 4, "accumulate": 2},
    )


def identity_of(path):
    return os.stat(path).st_ino if os.path.exists(path) else None


@pytest.mark.parametrize("ranks", [1, 2])
def test_sigkill_at_random_moments(ranks):
    set_up_everything_random(epochs=40)
    options = ("--nproc", ranks, "-j", 1)
    train(*options, out="unbroken")
    moments = random.Random(ranks)
    kills = 0
    while kills < 8:
        before = identity_of("out/last.pth")
        with start(*options) as process:
            while identity_of("out/last.pth") == before and process.poll() is None:
                time.sleep(0.001)
            time.sleep(moments.uniform(0, 0.03))
            process.kill()
        if process.returncode == 0:
            break
        kills += 1
        run("verify", "--strict", "out/last.pth")
    assert kills >= 3
    train(*options)
    assert_same_run("out", "unbroken")
    assert len(list(Path("out").glob("step-*.pth"))) == 2


@pytest.mark.parametrize(
    ("ranks", "stop"), [(1, signal.SIGTERM), (2, signal.SIGINT), (1, signal.SIGHUP)]
)
def test_a_signal_saves_and_exits(ranks, stop):
    set_up(Regressor(0.3), 4000, train={"epochs": 2, "amp": "float16"}, data={"shuffle": True})
    train("--nproc", ranks, out="unbroken")
    # Under nohup, the trainer would inherit that SIGHUP is ignored.
    signal.signal(signal.SIGHUP, lambda *_: None)
    with start("--nproc", ranks) as process:
        wait_until(Path("out/model_summary.txt").exists, process)
        process.send_signal(stop)
    assert process.returncode == 128 + stop
    assert 0 < saved()["global_step"] < saved("unbroken")["global_step"]
    assert "resuming" in train("--nproc", ranks).stderr
    assert_same_run("out", "unbroken")


def test_so_does_a_closed_pipe():
    set_up(train={"epochs": 100_000, "save_every_epochs": 100_000})
    with subprocess.Popen(command("train", *arguments()), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
    assert process.returncode == 128 + signal.SIGPIPE
    assert saved()["epoch"] == len(metrics())


def test_state_outside_the_state_dict_is_resumed():
    class Counting(Regressor):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()), persistent=False)

        def forward(self, x, y):
            self.calls += 1
            return super().forward(x, y + self.calls / 10)

    set_up(Counting())
    train()
    train(train__epochs=2)
    train(out="unbroken", train__epochs=2)
    assert_same_run("out", "unbroken")
    assert "calls" not in saved()["model"]
    run("hash", "--normalize", "out/last.pth")


@pytest.mark.parametrize("damage", ["flip", "cut", "empty"])
def test_a_damaged_checkpoint_is_passed_over(damage):
    set_up(Regressor(0.3), train={"epochs": 3})
    train(out="unbroken", train__epochs=4)
    train()
    last = Path("out/last.pth")
    if damage == "flip":
        flip_a_bit_of(saved()["optimizer"]["state"][0]["exp_avg"], last)
    else:
        last.write_bytes(last.read_bytes()[: 3000 if damage == "cut" else 0])
    assert "damaged" in train("--dry-run").stderr
    said = train("-r", last, train__epochs=4).stderr
    assert "last.pth is damaged" in said and "resuming out/step-00000010.pth" in said
    assert_same_run("out", "unbroken")
    assert Path("out/last.pth.damaged").exists()


def test_a_run_with_only_damage_is_not_started_over():
    set_up()
    train()
    for path in Path("out").glob("*.pth"):
        path.write_bytes(b"")
    assert "every checkpoint in it is damaged" in train(status=2).stderr


def test_changes_that_alter_the_result_are_refused_by_key():
    model, data = set_up()
    train()
    before = Path("out/last.pth").read_bytes()
    said = train("--seed", 3, "--nproc", 2, optimizer__lr=0.5, status=1).stderr
    assert all(
        key in said for key in ("optimizer.lr: was 0.001, is now 0.5", "train.seed", "ranks")
    )
    regression_data(40, "other.safetensors")
    assert "data.train" in train(data__train="other.safetensors", status=1).stderr
    export(Regressor(0.5), data, "other.pt2")
    assert "model.program" in train(model__program="other.pt2", status=1).stderr
    export(Regressor(), data, "other.pt2")
    assert "program's weights differ" in train(model__program="other.pt2", status=1).stderr
    assert Path("out/last.pth").read_bytes() == before

    shutil.copy("train.safetensors", "moved.safetensors")
    harmless = {"data__train": "moved.safetensors", "data__workers": 2, "train__log_every": 3}
    assert "nothing is left to do" in train(**harmless).stderr
    train("--allow-change", "optimizer.*", optimizer__lr=0.0, train__epochs=2)
    assert_close(saved()["model"], saved(name="step-00000005.pth")["model"], 0)


def test_a_cosine_schedule_cannot_be_stretched_unasked():
    set_up(schedule={"name": "cosine"})
    train()
    assert "train.epochs" in train(train__epochs=2, status=1).stderr


def test_a_run_in_the_folder_wins_over_the_weights_that_it_started_from():
    set_up()
    weights = Regressor().state_dict()
    torch.save(weights, "a.pth")
    save_file(weights, "same.safetensors")
    torch.save(Regressor().state_dict(), "b.pth")
    train("-t", "a.pth")
    assert "resuming" in train("-t", "same.safetensors", train__epochs=2).stderr
    assert "resuming" in train(train__epochs=3).stderr
    assert "the -t weights differ" in train("-t", "b.pth", train__epochs=4, status=1).stderr
    train("-t", "a.pth", out="unbroken", train__epochs=3)
    assert_same_run("out", "unbroken")


def test_resuming_a_named_checkpoint():
    set_up(Regressor(0.3), train={"epochs": 3})
    train()
    train("-r", "out/step-00000005.pth", out="elsewhere")
    assert Path("elsewhere/last.pth").read_bytes() == Path("out/last.pth").read_bytes()
    again = train("-r", "out/step-00000005.pth", out="elsewhere", train__epochs=4).stderr
    assert "resuming elsewhere/last.pth after 3 epochs" in again
    assert "after 1 epoch" in train("-r", "out/step-00000005.pth").stderr
    assert [line["epoch"] for line in metrics()] == [1, 2, 3]
    train("--seed", 1, out="other")
    assert "other/last.pth" in train("-r", "out/last.pth", out="other", status=1).stderr


def test_another_programs_files_are_never_replaced():
    model, _ = set_up()
    Path("out").mkdir()
    torch.save(model.state_dict(), "out/best.pth")
    assert "did not write it" in train(status=1).stderr
    Path("metrics.jsonl").write_text("theirs")
    assert "did not write it" in train(out=".", status=1).stderr


def test_two_runs_cannot_share_a_folder():
    set_up(samples=4000, train={"epochs": 100_000})
    with start() as first:
        wait_until(Path("out/model_summary.txt").exists, first)
        said = train(status=2).stderr
        first.kill()
    assert "another run is using" in said


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_loss_that_is_not_finite_reaches_no_checkpoint(ranks):
    _, data = set_up(Regressor(norm=True), 160, train={"save_every_steps": 2})
    data["x"][(7 * 8 + 1) * ranks - 1] = torch.nan
    save_file(data, "train.safetensors")
    said = train("--nproc", ranks, "--auto-retry", 2, status=1).stderr
    assert said.count("the loss is NaN at step 8") == 1 and "starting again" not in said
    assert saved()["global_step"] in (4, 6)
    run("verify", "--finite", *Path("out").glob("*.pth"))


def test_nor_does_a_gradient_that_is_not_finite():
    class Kinked(Regressor):
        def forward(self, x, y):
            return super().forward(x, y) + (self.head.bias - self.head.bias).sqrt().sum()

    set_up(Kinked(), samples=8)
    assert "head.bias is not finite" in train(status=1).stderr
    assert not list(Path("out").glob("*.pth"))


def python_run(model, data, groups, kind=optim.AdamW, epoch=1, **settings):
    """Saves after two epochs as DDP scripts do, and goes on for a third."""
    optimizer = kind(groups, lr=1e-2, **settings)
    python_steps(model, optimizer, data, 2)
    weights = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save(
        {"model": weights, "optimizer": optimizer.state_dict(), "epoch": epoch}, "python.pth"
    )
    python_steps(model, optimizer, data)


@pytest.mark.parametrize("epoch", [1, 2])
def test_continuing_a_python_adamw_run(epoch):
    model, data = set_up(train={"epochs": 3}, optimizer={"lr": 1e-2})
    python_run(model, data, model.parameters(), epoch=epoch)
    train("-r", "python.pth")
    assert_close(saved()["model"], model)
    assert saved()["global_step"] == 15
    assert "resuming out/last.pth" in train("-r", "python.pth").stderr
    assert "not the state of this sgd" in (
        train("-r", "python.pth", out="b", optimizer__name="sgd", status=1).stderr
    )


def test_continuing_a_python_sgd_run_with_groups():
    settings = {"name": "sgd", "lr": 1e-2, "momentum": 0.9, "groups": [{"match": "backbone.*"}]}
    model, data = set_up(train={"epochs": 3}, optimizer=settings)
    rest = [*model.neck.parameters(), *model.head.parameters()]
    groups = [{"params": model.backbone.parameters()}, {"params": rest}]
    python_run(model, data, groups, optim.SGD, momentum=0.9)
    train("-r", "python.pth")
    assert_close(saved()["model"], model)


@pytest.mark.parametrize("has_names", [False, True])
def test_moments_are_never_guessed(has_names):
    model = Regressor()
    model.backbone.append(copy.deepcopy(model.neck))
    settings = {"lr": 1e-2, "groups": [{"match": "neck.*"}, {"match": "backbone.4.*"}]}
    _, data = set_up(model, train={"epochs": 3}, optimizer=settings)
    groups = [
        {"params": [item if has_names else item[1] for item in items if item[0].startswith(names)]}
        for items in [list(model.named_parameters())]
        for names in (("backbone.0", "head"), "backbone.4", "neck")
    ]
    python_run(model, data, groups)
    if has_names:
        train("-r", "python.pth")
        assert_close(saved()["model"], model)
    else:
        assert "not certain" in train("-r", "python.pth", status=1).stderr


def test_a_schedulers_count_tells_how_many_epochs_are_done():
    model, data = set_up(train={"epochs": 3}, optimizer={"name": "sgd", "lr": 1e-2})
    python_run(model, data, model.parameters(), optim.SGD, epoch=2)
    assert "so 3 are taken as done" in train("-r", "python.pth").stderr
    torch.save(torch.load("python.pth") | {"scheduler": {"last_epoch": 2}}, "python.pth")
    train("-r", "python.pth")
    assert_close(saved()["model"], model)


def test_weights_alone_cannot_be_resumed():
    model, _ = set_up()
    torch.save(model.state_dict(), "weights.pth")
    assert "-t starts from its weights" in train("-r", "weights.pth", status=2).stderr


def test_the_golden_run_of_version_1_is_resumed():
    shutil.copytree(TESTDATA / "golden" / "run-v1", ".", dirs_exist_ok=True)
    assert "after 1 epoch and 7 steps" in train("-r", "stopped.pth").stderr
    finished = torch.load("finished.pth", weights_only=True)
    for part in ("model", "ema"):
        assert_close(saved()[part], finished[part])
    assert saved()["run"]["best"] == pytest.approx(finished["run"]["best"])

    newer = torch.load("stopped.pth", weights_only=True)
    newer["run"]["version"] = 2
    torch.save(newer, "newer.pth")
    assert "version 2" in train("-r", "newer.pth", out="b", status=2).stderr
