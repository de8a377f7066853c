"""Configs as people write them."""

import json
import re
from pathlib import Path

import pytest
from runs import set_up, set_up_images, train

from tools import ROOT, run

YAML = """\
# A comment

task: loss
model: {program: ../model.pt2}
data: {train: ../train.safetensors, batch_size: 8, shuffle: no}
optimizer:
  lr: 1e-3
  groups: [{match: "backbone.*", lr: 1.0e-4}]
train: {epochs: 1, save_every_steps: 10_000}
"""


def resolved(*options, out="out", config="config.json"):
    run("train", "-c", config, "--output-dir", out, "--device", "cpu", *options)
    return json.loads(Path(out, "config.resolved.json").read_text())


def test_one_config_however_it_was_saved():
    set_up()
    Path("configs").mkdir()
    Path("configs/a.yaml").write_text(YAML)
    first = resolved(config="configs/a.yaml")
    assert first["optimizer"]["groups"][0]["lr"] == 1e-4 and first["data"]["shuffle"] is False
    windows = YAML.replace("\n", "\r\n")
    for i, content in enumerate(
        [
            windows.encode("utf-8-sig"),
            windows.encode("utf-16"),
            json.dumps(first, indent="\t").encode(),
        ]
    ):
        Path("configs/b.yaml").write_bytes(content)
        assert resolved(config="configs/b.yaml", out=f"out{i}") == first


def test_every_override_counts_in_order():
    set_up(train={"clip_norm": 2})
    updates = ["optimizer.lr=0.5", "optimizer.lr=0.25", "optimizer.betas=[0.5, 0.6]"]
    updates += ["schedule={name: step, step_size: 2}", "train.clip_norm=null", "train.epochs=2"]
    config = resolved(*(f"-u{update}" for update in updates), "--seed", 9)
    assert (config["optimizer"]["lr"], config["optimizer"]["betas"]) == (0.25, [0.5, 0.6])
    assert config["schedule"]["step_size"] == 2
    assert [config["train"][key] for key in ("clip_norm", "epochs", "seed")] == [0, 2, 9]


BOMB = "a: &a [1, 1]\n" + "".join(
    f"{'a' * (i + 1)}: &{'a' * (i + 1)} [{', '.join(['*' + 'a' * i] * 9)}]\n" for i in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (YAML.replace("shuffle", "shufle"), r"c.yaml:5: unknown key data.shufle\n.*data.shuffle\?"),
        (YAML.replace("lr: 1.0e-4", "momentum: 1"), "unknown key optimizer.groups.0.momentum"),
        (YAML.replace("1e-3", "fast"), "c.yaml:7: optimizer.lr must be a number of 0 or more"),
        (YAML.replace("1e-3", "[1, 2]"), "optimizer.lr"),
        (YAML.replace("epochs: 1", "epochs: 1.5"), "train.epochs must be a whole number"),
        (YAML.replace("epochs: 1,", ""), "it lacks train.epochs"),
        (YAML.replace("task: loss", "task: poetry"), "task must be one of loss, classification"),
        (YAML + "task: loss", "c.yaml:10: task is given twice"),
        (YAML + "schedule: cosine", "schedule must be a mapping"),
        (YAML + "schedule: {name: step}", "it lacks schedule.step_size"),
        (YAML + "shedule:", "unknown key shedule"),
        (YAML.replace('"backbone.*"', "*.bias"), "needs quotes"),
        (YAML + "---\ntask: loss", "several documents"),
        ("", "not a mapping"),
        ("a: " + "[" * 100_000, "not valid YAML"),
        ("a: &a [*a]", "too large"),
        (BOMB, "too large"),
        ("#" * 2**21, "the limit for a config"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_config_is_refused_with_its_cause(text, complaint):
    Path("c.yaml").write_text(text)
    assert re.search(complaint, run("train", "-c", "c.yaml", "-o", "out", status=2).stderr)


def test_bad_options():
    set_up()
    for options, complaint in (
        (["-u", "train.epoch=2"], "-u train.epoch=2: unknown key"),
        (["-u", "train.epochs"], "not KEY=VALUE"),
        (["-u", "train.best_metric=top1"], "must be one of train_loss, none"),
        (["--nnodes", 2], "--master-addr"),
        (["--dry-run", "--profile"], "only one of"),
        (["--eval-only"], "needs data.val"),
    ):
        assert complaint in train(*options, status=2).stderr
    assert "not tpu" in train(device="tpu", status=2).stderr


def test_the_manual_has_every_key():
    set_up_images(optimizer={"groups": [{"match": "0.*"}]})
    step = ["-uoptimizer.name=sgd", "-uschedule={name: step, step_size: 1}"]
    configs = [resolved("-uschedule.name=cosine"), resolved(*step, out="b")]
    manual = (ROOT / "docs" / "config.md").read_text()
    for config in configs:
        for section, keys in config.items():
            assert all(f"`{section}.{key}`" in manual for key in keys if section != "task")
