import pickle
from pathlib import Path

import hostile
import pytest
import torch
from hostile import CASES, MANY, cap_memory, number, write

from tools import records, run


@pytest.mark.parametrize("name", CASES)
def test_a_file_past_a_limit_is_refused_within_a_gigabyte(name):
    make, cause = CASES[name]
    path = write(make(), Path("stranger"))
    error = run("verify", path, status=2, preexec_fn=cap_memory).stderr
    assert "stranger" in error and cause in error


def test_sharing_below_the_limits_is_read():
    layer = {f"w{i}": torch.ones(2) for i in range(100)}
    node = {"w": torch.ones(1)}
    node["children"] = [{"parent": node} for _ in range(1000)]
    torch.save({"grid": [[0] * 2000] * 2000, "layers": [layer] * 500, "node": node}, "a.pt")
    assert len(records("ls", "a.pt", preexec_fn=cap_memory)) == 50_001


def test_nesting_up_to_the_limit_is_read():
    Path("a.pt").write_bytes(hostile.saved(hostile.tensor([], []) + b"\x85" * 999))
    run("convert", "a.pt", "-o", "b.pt")
    run("diff", "a.pt", "b.pt")
    run("verify", "b.pt")


def test_a_long_chain_of_views_is_read():
    rows = (number(i + 1) + number(i) + b"K\x01" + number(2 * MANY - i - 1) for i in range(MANY))
    views = b"(" + b"".join(b"(" + row + b"t" for row in rows) + b"l"
    Path("a.tar").write_bytes(hostile.tar_with_views(views, number(MANY) + b"Q"))
    run("convert", "a.tar", "-o", "b.pt")
    assert len(torch.load("b.pt")) == MANY


def test_plain_forms_of_values_that_multiply():
    key = hostile.doubled(b"N")
    Path("a.pt").write_bytes(hostile.saved(b"(" + key + hostile.tensor([], []) + b"d"))
    run("convert", "a.pt", "--weights-only", "-o", "b.pt", preexec_fn=cap_memory)
    assert len(records("ls", "b.pt")) == 1

    # The object that is dropped meets the chain from its inner end, and so finds it shallow.
    link = b"h\x01)\x81(" + hostile.text(b"a") + b"h\x00dbq\x00"
    chain = b"(cm\nC\n(cargparse\nNamespace\nq\x01)q\x00" + link * MANY + b"tRh\x00l"
    Path("a.pt").write_bytes(hostile.saved(chain))
    assert "too deep" in run("convert", "a.pt", "--weights-only", "-o", "c.pt", status=2).stderr


def test_a_tree_of_one_endless_key():
    torch.save({"a." * MANY: torch.ones(1)}, "a.pt")
    assert "--depth" in run("ls", "--tree", "a.pt", status=2, preexec_fn=cap_memory).stderr


def test_long_integers_are_spelled_as_python_does():
    values = {str(i): (-7) ** (i * 3) * 10**i for i in range(6, 32)}
    for protocol in (1, 2):
        Path("a.pkl").write_bytes(pickle.dumps(values, protocol))
        assert [row[-1] for row in records("ls", "--all", "a.pkl")] == list(
            map(str, values.values())
        )
