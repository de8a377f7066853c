import pytest
import torch

from tools import CORPUS, as_json, records, run

EMA = CORPUS / "detr_ema.pth"


def test_records_are_in_file_order():
    torch.save({"model": {"head.weight": torch.ones(10, 64), "a": torch.tensor(1)}}, "a.pt")
    done = run("ls", "a.pt")
    assert done.stdout == "model.head.weight\tfloat32\t[10,64]\t2560\nmodel.a\tint64\t[]\t8\n"
    assert done.stderr == ""


def test_globs_match_paths_and_keys():
    by_key = [row[0] for row in records("ls", EMA, "head.b*")]
    assert by_key == ["model.head.bias", "ema.module.head.bias"]
    assert [row[0] for row in records("ls", EMA, "ema*head.bias")] == ["ema.module.head.bias"]
    assert "nothing matches" in run("ls", EMA, "head").stderr


def test_no_payload_is_read():
    assert len(records("ls", CORPUS / "bad" / "flipped_byte.pt")) == 10


def test_all_adds_other_values():
    rows = {row[0]: row[1:] for row in records("ls", "--all", CORPUS / "wrapped_model.pth")}
    assert rows["epoch"] == ["int", "7"]
    assert rows["args"][0] == "argparse.Namespace" and "'lr': 0.01" in rows["args"][1]
    assert {"path": "last_epoch", "type": "int", "value": 71} in as_json("ls", "--all", EMA)


@pytest.mark.parametrize(
    "dtype",
    ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "int16"],
)
def test_stats(dtype):
    tensor = (torch.randn(1500, 1001) * 9 + 40).to(getattr(torch, dtype)).t()
    torch.save({"t": tensor}, "a.pt")
    (row,) = as_json("ls", "--stats", "a.pt")
    wide = tensor.double()
    for name in ("min", "max", "mean", "std"):
        assert row[name] == pytest.approx(getattr(wide, name)().item(), rel=1e-10)


def test_stats_count_what_is_not_finite_and_leave_it_out():
    torch.save({"t": torch.tensor([1, torch.nan, 3, torch.inf, -torch.inf])}, "a.pt")
    assert records("ls", "--stats", "a.pt")[0][4:] == ["1", "3", "2", "1.41421", "1", "2"]


def test_tree_sums_by_subtree():
    assert records("ls", "--tree", "--depth", 1, CORPUS / "state_dict.pt") == [
        ["backbone", "8", "155", "624"],
        ["head", "2", "21", "84"],
    ]
    assert ["model.backbone.3", "2", "30", "120"] in records("ls", "--tree", EMA)
