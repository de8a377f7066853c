"""ckpt-diff --html: the file that it writes, and the page in headless Chromium."""

import json
import math
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
import safetensors.numpy
import torch
from numpy.linalg import norm
from playwright.sync_api import expect, sync_playwright

from tools import CORPUS, as_json, checkpoints_in, command, flip_a_bit_of, records, run

BASE, EDITED = CORPUS / "state_dict.pt", CORPUS / "state_dict_edited.pt"
KEY, CHANGE, HOLDS, ELEMENTS, DIFFER, DRIFT, MAX_ABS, COSINE = range(8)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=no_network)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1280, "height": 1100})


@pytest.fixture
def show(tab):
    """Opens the page of two checkpoints or state dicts. It must never fail or fetch anything."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: faults.append(message.text),
        "dialog": lambda dialog: faults.append(dialog.message) or dialog.dismiss(),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def opened(a, b, *options, status=1):
        if isinstance(a, dict):
            torch.save(a, "a.pt")
            torch.save(b, "b.pt")
            a, b = "a.pt", "b.pt"
        run("diff", a, b, "--html", "out.html", "-f", *options, status=status)
        tab.goto(Path("out.html").absolute().as_uri())
        return tab

    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def rows(page):
    return page.evaluate(
        "[...document.querySelectorAll('#rows .row')]"
        ".map(row => [...row.children].map(cell => cell.textContent))"
    )


def keys(page):
    return [row[KEY] for row in rows(page)]


def selected(page):
    return page.locator("#detail bdi").text_content()


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def bar_heights(page, count, colour="value"):
    """The pixels of one colour in the middle of each of `count` bars."""
    return page.evaluate(
        """([count, name]) => {
          const canvas = document.getElementById('chart');
          const hex = getComputedStyle(canvas).getPropertyValue('--' + name);
          const rgb = parseInt(hex.slice(1), 16);
          const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
          copy.drawImage(canvas, 0, 0);
          const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
          return Array.from({length: count}, (_, i) => {
            const x = Math.floor(MARGIN.left + (i + 0.5) * (canvas.width - MARGIN.left) / count);
            let height = 0;
            for (let at = 4 * x; at < data.length; at += 4 * canvas.width) {
              height += (data[at] << 16 | data[at + 1] << 8 | data[at + 2]) === rgb;
            }
            return height;
          });
        }""",
        [count, colour],
    )


def layers(drifts):
    """Two state dicts, in the order of their keys as text, whose layers have drifted so far."""
    a, b = {}, {}
    for i, drift in sorted(enumerate(drifts), key=str):
        for name in ("weight", "bias"):
            a[f"blocks.{i}.{name}"] = torch.randn(6)
            b[f"blocks.{i}.{name}"] = a[f"blocks.{i}.{name}"] * (1 + drift)
    return a, b


def test_the_page_is_an_output_like_any_other():
    done = run("diff", BASE, EDITED, "--html", "out.html", status=1)
    assert done.stdout == "" and done.stderr.startswith("wrote out.html: 2 added, 1 removed")
    first = Path("out.html").read_bytes()
    assert str(CORPUS).encode() not in first and b"://" not in first
    assert "-f" in run("diff", BASE, BASE, "--html", "out.html", status=2).stderr
    assert Path("out.html").read_bytes() == first

    os.chmod("out.html", 0o600)
    done = run("diff", BASE, EDITED, "--html", "out.html", "-f", "-q", "-j", 1, status=1)
    assert done.stdout + done.stderr == "" and Path("out.html").read_bytes() == first
    assert os.stat("out.html").st_mode & 0o777 == 0o600
    with_page = as_json("diff", BASE, EDITED, "--html", "out.html", "-f", status=1)
    assert with_page == as_json("diff", BASE, EDITED, status=1)
    for name in ("", ".", "absent/out.html"):
        run("diff", BASE, EDITED, "--html", name, "-f", status=2)
    assert os.listdir() == ["out.html"]


def test_damage_leaves_the_old_page():
    weight = torch.randn(100)
    torch.save({"w": weight}, "a.pt")
    shutil.copy("a.pt", "b.pt")
    flip_a_bit_of(weight, "b.pt")
    Path("out.html").write_text("old")
    assert "CRC" in run("diff", "a.pt", "b.pt", "--html", "out.html", "-f", status=2).stderr
    assert Path("out.html").read_text() == "old"


def test_the_page_never_replaces_an_input():
    shutil.copy(BASE, "a.pt")
    os.symlink("a.pt", "link.pt")
    shutil.copytree(CORPUS / "hf_sharded_safetensors", "hf")
    shutil.copytree(CORPUS / "dcp_2ranks", "dcp")
    index, shard = "hf/model.safetensors.index.json", "hf/model-00002-of-00003.safetensors"
    for side, page in (
        ("a.pt", "./a.pt"),
        ("a.pt:backbone", "a.pt"),
        ("link.pt", "a.pt"),
        ("hf", shard),
        ("hf", index),
        ("hf/", "hf/config.json"),
        (index, shard),
        ("dcp", "dcp/.metadata"),
    ):
        old = Path(page).read_bytes()
        for sides in ((side, BASE), (BASE, side)):
            assert "input" in run("diff", *sides, "--html", page, "-f", status=2).stderr
        assert Path(page).read_bytes() == old
    for _ in range(2):
        run("diff", "hf", "hf", "--html", "hf/diff.html", "-f")


def test_a_subtrees_figures_are_those_of_its_tensors_joined(show):
    chance = random.Random(0)
    a, b = {}, {}
    for part in "abcdef":
        for i in range(chance.randint(2, 6)):
            key = f"{part}.{i}.weight"
            a[key] = torch.randn(chance.randint(1, 300)) * chance.choice([0.1, 1, 3])
            is_frozen = i % 2 == 1
            b[key] = a[key] + (0 if is_frozen else torch.randn_like(a[key]) * chance.random())
        a[f"{part}.steps"], b[f"{part}.steps"] = torch.tensor(5), torch.tensor(90_000)
    page = show(a, b)
    click(page, "Fold")
    assert keys(page) == list("abcdef")
    for row in rows(page):
        x, y = (
            torch.cat([v.double() for k, v in side.items() if k[0] == row[KEY] and v.ndim]).numpy()
            for side in (a, b)
        )
        assert float(row[DRIFT]) == pytest.approx(norm(y - x) / norm(x), rel=5e-3)
        assert float(row[MAX_ABS]) == pytest.approx(abs(y - x).max(), rel=5e-3)
        assert float(row[COSINE]) == pytest.approx(x @ y / norm(x) / norm(y), abs=1e-6)
        differing = 100 * ((x != y).sum() + 1) / (len(x) + 1)
        assert float(row[DIFFER].rstrip("%")) == pytest.approx(differing, abs=0.06)


def test_the_chart_has_a_bar_for_each_layer_in_order(show):
    drifts = [0.1, 0.4, 0, 0.2, 0.05, 0.3, 0.1, 0.15, 0.35, 0, 0.25, 0.38]
    page = show(*layers(drifts))
    heights = bar_heights(page, len(drifts))
    assert heights == pytest.approx([max(heights) * drift / 0.4 for drift in drifts], abs=2)
    assert max(heights) > 100

    box = page.locator("#chart").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 10, box["y"] + 50)
    assert selected(page) == "blocks.11"
    expect(page.locator("#tip")).to_contain_text("drift 0.380")
    page.keyboard.press("ArrowLeft")
    assert selected(page) == "blocks.10"
    page.keyboard.press("ArrowDown")
    weight, bias = bar_heights(page, 2)
    assert weight == pytest.approx(bias, abs=1) and bias > 100
    expect(page.locator("#crumbs")).to_have_text("allblocks10")
    page.keyboard.press("ArrowUp")
    assert bar_heights(page, len(drifts)) == heights


def test_drifts_far_apart_get_a_logarithmic_scale(show):
    page = show(*layers([1e-4, 1e-3, 1e-2, 1]))
    a, b, c, d = bar_heights(page, 4)
    assert a > 10 and [c - b, d - c] == pytest.approx([b - a, 2 * (b - a)], abs=3)
    click(page, "Log")
    assert bar_heights(page, 4)[2] < 5


def test_folding_sorting_and_filtering(show):
    page = show(*layers([0.2, 0.3, 0, 0.1]))
    assert keys(page)[:5] == ["blocks", "0", "weight", "bias", "1"]
    click(page, "Fold")
    page.locator("#rows .row").click()
    assert keys(page) == ["blocks", "0", "1", "2", "3"]
    for order in ("1032", "2301", "0123"):
        page.locator("#columns button", has_text="Drift").click()
        assert "".join(keys(page)[1:]) == order

    click(page, "Flat")
    page.locator("#filter").fill("BLOCKS*bias")
    assert keys(page) == [f"blocks.{i}.bias" for i in range(4)]
    page.locator("#kinds .equal").click()
    assert keys(page) == ["blocks.2.bias"]
    expect(page.locator("#shown")).to_have_text("1 of 8 keys")
    page.locator("#filter").fill("(")
    assert keys(page) == []
    page.keyboard.press("Escape")
    assert len(keys(page)) == 8


def test_the_keyboard_alone(show):
    page = show(*layers([0.1] * 30))
    for key, path in (
        ("ArrowDown", "blocks"),
        ("ArrowRight", "blocks.0"),
        ("End", "blocks.29"),
        ("Enter", "blocks.29"),
        ("ArrowDown", "blocks.29.weight"),
        ("ArrowLeft", "blocks.29"),
        ("ArrowUp", "blocks.28"),
        ("Home", "blocks"),
        ("*", "blocks"),
    ):
        page.keyboard.press(key)
        assert selected(page) == path
        expect(page.locator("#rows [aria-selected=true]")).to_be_in_viewport(ratio=0.9)
    assert keys(page)[:3] == ["blocks", "0", "weight"]
    page.keyboard.type("/17.w\n")
    assert keys(page) == ["blocks", "17", "weight"] and selected(page) == "blocks"


def test_added_removed_and_renamed_keys(show):
    body = {f"{i}.{name}": torch.randn(3, i + 1) for i in range(3) for name in ("w", "b")}
    a = {f"old.{key}": value for key, value in body.items()} | {"gone": torch.ones(7), "epoch": 1}
    b = {f"new.{key}": value for key, value in body.items()} | {"epoch": 2}
    b |= {"new.1.w": b["new.1.w"] * 2, "head.w": torch.ones(2), "head.b": torch.ones(5)}
    page = show(a, b)
    listed = page.locator("#keys button")
    assert listed.all_text_contents() == ["head.*2 keys", "gonefloat32 [7]", "old.*\n→ new.*6 keys"]
    click(page, "Flat")
    table = {row[KEY]: row for row in rows(page)}
    assert table["epoch"][HOLDS] == "1 → 2" and table["head.b"][CHANGE] == "added"
    assert table["new.1.w"][HOLDS] == "float32 [3,2] · was old.1.w"
    assert table["new.1.w"][DRIFT] == "1.00"
    listed.last.click()
    assert keys(page) == [f"new.{key}" for key in body]
    listed.nth(1).click()
    assert selected(page) == "gone"


def test_distances_that_are_no_numbers(show):
    one, huge = torch.ones(2), torch.full((2,), 1e300, dtype=torch.float64)
    masked = torch.tensor([math.inf, math.nan, 1])
    pairs = {
        "nan": (one, torch.tensor([1, math.nan])),
        "inf": (one, torch.tensor([2, math.inf])),
        "zeros": (one * 0, one),
        "huge": (huge, -huge),
        "masked": (masked, masked),
        "plain": (one, one * 1.5),
    }
    page = show(*({key: pair[side] for key, pair in pairs.items()} for side in (0, 1)))
    expect(page.locator("#summary")).to_contain_text("2 tensors gained or lost NaN or Inf")
    assert [(row[DRIFT], row[MAX_ABS]) for row in rows(page)] == [
        ("0", "∞"),
        ("1.00", "∞"),
        ("∞", "1.00"),
        ("", "2.0e+300"),
        ("0", ""),
        ("0.500", "0.500"),
    ]
    assert bar_heights(page, 6)[5] > 100
    page.locator("#columns button", has_text="Drift").click()
    assert keys(page) == ["nan", "inf", "zeros", "plain", "masked", "huge"]
    page.locator("#kinds .nonfinite").click()
    assert keys(page) == ["nan", "inf"]


def test_keys_stay_text(show):
    odd = [
        "</script><script>alert(1)</script>",
        "<!--<script>",
        "<img src=x onerror=alert(1)>.w",
        "\"'\\u0041&amp;${a}",
        "/* The data */",
        "a\u202eb\u2028\x00\n\x1b",
        "\ud800 \U0001f600 שלום",
        "__proto__.constructor",
        "a..b.",
        "",
    ]
    name = "<b>\udcff'.pt"
    torch.save({key: torch.ones(2) for key in odd} | {"text": "</script>"}, "a.pt")
    torch.save({key: torch.rand(2) for key in odd} | {"text": "<!--"}, name)
    page = show("a.pt", name)
    click(page, "Flat")
    assert sorted(keys(page)) == sorted(row[1] for row in records("diff", "a.pt", name, status=1))
    assert set(odd[:3]) < set(keys(page)) and r"a\xe2\x80\xaeb\xe2\x80\xa8\x00\n\x1b" in keys(page)
    assert "'</script>' → '<!--'" in [row[HOLDS] for row in rows(page)]
    assert page.title() == "a.pt → <b>\\xff'.pt · ckpt-diff"
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0


def test_a_very_deep_key_and_a_very_long_one(show):
    names = ["x." * 50_000 + "w", "y" * 1_000_000] + ["x." * i + "v" for i in range(100)]
    page = show(*({name: torch.rand(1) for name in names} for _ in range(2)))
    click(page, "Unfold")
    page.locator("#filter").fill("x.w")
    expect(page.locator("#shown")).to_have_text("1 of 102 keys")


def test_the_heading_says_what_was_compared(show):
    for run_name, source in (("one", BASE), ("two", CORPUS / "prefix_module.pt")):
        Path("secret", run_name).mkdir(parents=True)
        shutil.copy(source, f"secret/{run_name}/last.pth")
    sides = "secret/one/last.pth", "secret/two/last.pth"
    page = show(*sides, "--normalize", "--atol", 0.5, status=0)
    expect(page.locator("h1")).to_have_text("one/last.pth → two/last.pth")
    for fact in ("No differences in 10 tensors", "normalized", "atol 0.5"):
        expect(page.locator("#summary")).to_contain_text(fact)


def test_light_and_dark(show):
    page = show(BASE, EDITED)
    body = page.locator("body")
    expect(body).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("color-scheme", "dark")
    page.locator("#theme").click()
    expect(body).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="light")


def test_the_page_has_every_change_between_odd_files(show):
    files = random.Random(0).sample(checkpoints_in(CORPUS), 8) + [CORPUS / "no_tensors.pt"] * 2
    for a, b in zip(files, files[1:], strict=False):
        done = subprocess.run(command("diff", "--json", a, b), capture_output=True)
        changes = json.loads(done.stdout)
        page = show(a, b, status=done.returncode)
        for kind in ("added", "removed", "value", "shape", "dtype"):
            shown = page.locator(f"#kinds .{kind} .note").all_text_contents()
            assert sum(map(int, shown)) == sum(change["change"] == kind for change in changes)


def test_a_hundred_thousand_tensors(show):
    names = [f"layers.{i // 1000}.experts.{i // 2 % 500}.{'wb'[i % 2]}" for i in range(100_000)]
    a = torch.rand(len(names), 2).numpy() + 1
    b = a * 1.01
    b[77_776:77_778] *= 3
    for side, values in (("a", a), ("b", b)):
        safetensors.numpy.save_file(dict(zip(names, values, strict=True)), side)
    page = show("a", "b")
    expect(page.locator("#summary")).to_contain_text("100,000 of 100,000 keys differ")
    assert len(set(bar_heights(page, 1200)) - {0}) > 1, "the one outlier is drawn"

    click(page, "Unfold")
    page.locator("#grid").press("End")
    assert selected(page) == "layers.99.experts.499.w"
    expect(page.locator("#rows [aria-selected=true]")).to_be_in_viewport(ratio=0.9)
    click(page, "Flat")
    page.locator("#columns button", has_text="Drift").click()
    assert set(keys(page)[:2]) == set(names[77_776:77_778])
    page.locator("#filter").fill("layers.42.*.w")
    expect(page.locator("#shown")).to_have_text("500 of 100,000 keys")
    assert page.locator("*").count() < 1000
