"""Times `fopro review` in headless Chromium, from a click to a screen of loaded pictures.

    python benchmarks/review_speed.py

The runs are generated, with features as wide as the default's. It takes about two minutes.
"""

import argparse
import collections
import contextlib
import io
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from fopro_jax.config import load_config
from fopro_jax.features.contents import content_of
from fopro_jax.formats.files import FORMAT_VERSION, replacing, write_json
from fopro_jax.jobs.encoding import save_encoded
from fopro_jax.jobs.pipeline import UNTRAINED
from fopro_jax.recipe.rows import Encoded
from fopro_jax.review.findings import Findings
from fopro_jax.review.verdicts import OFF_TOPIC, Verdict, write_labels
from fopro_jax.vectors import unit_rows

_WIDTHS, _PHOTOS, _TRUSTED = (768, 384), 3200, 4
_CARDS, _OVERVIEW = "#grid[aria-busy=false] li", "#sheet:not([hidden]) li"
_ARE_LOADED = """[...document.images]
    .every(image => image.complete || image.getBoundingClientRect().top > innerHeight)"""


def generate_run(root: Path, count: int, names: Sequence[str], junk: float = 0.2) -> Path:
    """A run of `count` web files and a few trusted photos a class, without encoding any.

    Files beyond the first few thousand are hard links to those.
    """
    rng, run, classes = np.random.default_rng(0), root / "run", len(names)
    roles = np.repeat(np.arange(2, dtype=np.int8), [count, _TRUSTED * classes])
    labels, is_junk = (
        np.arange(len(roles)) % classes,
        (rng.random(len(roles)) < junk) & (roles == 0),
    )
    stream, blotches = io.BytesIO(), rng.integers(0, 255, (24, 32, 3), np.uint8)
    Image.fromarray(blotches).resize((640, 480)).save(stream, "JPEG", quality=50)
    files, written = [], []
    for row, label in enumerate(labels.tolist()):
        path = f"{label}/{row}.jpg"
        file = root / ("web", "real")[roles[row]] / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if row < _PHOTOS:
            file.write_bytes(data := stream.getvalue() + str(row).encode())
            written.append((file, content_of(data)))
        else:
            os.link(written[row % _PHOTOS][0], file)
        name, chance = names[label], round(rng.random() / 2, 4)
        said = (
            ("outlier", "", chance, OFF_TOPIC) if is_junk[row] else ("keep", name, 1 - chance, "")
        )
        files.append(Verdict(path, name, *said, name, content=written[row % _PHOTOS][1]))

    blocks, shown = [], np.where(is_junk, classes, labels)
    for width in _WIDTHS:
        points = rng.standard_normal((len(roles), width), np.float32)
        points += rng.standard_normal((classes + 1, width), np.float32)[shown]
        blocks.append(unit_rows(points).astype(np.float16))
    run.mkdir()
    none = np.zeros((classes, sum(_WIDTHS)), np.float32)
    readable = np.ones(len(roles), bool)
    encoded = Encoded(np.hstack(blocks), np.array(_WIDTHS), readable, none, none[:0])
    save_encoded(encoded, run)
    Findings(
        class_names=tuple(names),
        origin="web",
        roles=roles,
        files=files,
        answers={},
        closeness=np.zeros(len(roles)),
        marks=[],
        needs=[],
        to_label=[],
        mistakes=collections.Counter(),
        metrics={},
    ).save(run)
    config = load_config("light", {"encoder.name": "convnet", "encoder.weights": "random"})
    inputs = {name: {"origin": str(root / name)} for name in ("web", "real")}
    asked = {"shots": None, "names": None, "unwanted": []}
    record = {"format_version": FORMAT_VERSION, "job": "train", "inputs": inputs, "asked": asked}
    write_json(run / "config.json", config.to_dict() | record | {"corrections": ""})
    with replacing(run / "labels.csv") as table:
        write_labels(table, files[:count])
    write_json(run / "metrics.json", UNTRAINED)
    return run


@contextlib.contextmanager
def served(run: Path) -> Iterator[str]:
    """The address of the real command, which is killed afterwards."""
    command = [sys.executable, "-m", "fopro_jax", "review", str(run), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()


def seconds(page: Page, action: Callable[[], object], until: str = _CARDS) -> float:
    started = time.perf_counter()
    action()
    page.wait_for_function(f"() => document.querySelector('{until}') && {_ARE_LOADED}")
    return time.perf_counter() - started


def browse(browser: Browser, run: Path) -> dict[str, float]:
    started = time.perf_counter()
    with served(run) as url, browser.new_page() as page:
        times = {"From the command to its address": time.perf_counter() - started}
        times["First screen"] = seconds(page, lambda: page.goto(url, wait_until="commit"))
        overview = page.get_by_role("button", name="Overview").element_handle()
        times["The overview"] = seconds(page, lambda: overview.dispatch_event("click"), _OVERVIEW)
        everything = page.get_by_role("button", name="All web files").element_handle()
        times["All files, by doubt"] = seconds(page, lambda: everything.dispatch_event("click"))
        verdicts = page.get_by_label("Verdict").element_handle()
        times["A filter"] = seconds(page, lambda: verdicts.select_option("keep", force=True))
        times["A search by likeness"] = seconds(page, lambda: page.keyboard.press("l"))
        times["Saving the first choice"] = seconds(
            page, lambda: page.keyboard.press("k"), ".decided"
        )
    (run / "corrections.csv").unlink()
    return times


def apply(browser: Browser, run: Path) -> dict[str, float]:
    with served(run) as url, browser.new_page() as page:
        page.goto(url)
        seconds(page, page.get_by_role("button", name="Worth a look").click)
        seconds(page, lambda: page.keyboard.press("Shift+A"), ".decided")
        taken = seconds(page, lambda: page.keyboard.press("r"), "#outcome:not([hidden])")
    (run / "corrections.csv").unlink()
    return {"Applying 24 corrections": taken}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="each with a new server")
    repeats = parser.parse_args().repeats
    print("| Step | Files | Median, s | Slowest, s |\n|---|---|---|---|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for measure, count, classes in ((browse, 100_000, 100), (apply, 3000, 30)):
            with tempfile.TemporaryDirectory() as root:
                run = generate_run(Path(root), count, [f"class {k}" for k in range(classes)])
                results = [measure(browser, run) for _ in range(repeats)]
            for step in results[0]:
                times = [result[step] for result in results]
                print(f"| {step} | {count:,} | {statistics.median(times):.2f} | {max(times):.2f} |")
    print(f"Load average, this benchmark included: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
