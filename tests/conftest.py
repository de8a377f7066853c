import pytest
import torch


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Every test runs seeded, in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    yield
    for path in tmp_path.rglob("*"):
        if path.is_file() and path.stat().st_size > 1 << 24:
            path.unlink()
