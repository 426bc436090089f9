"""The report in a real browser, used as a person would."""

import csv
import json

import pytest
from playwright.sync_api import sync_playwright

from fopro_jax.features import embedder
from fopro_jax.review.corrections import read_corrections
from fopro_jax.review.findings import Findings


@pytest.fixture
def page(chromium):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, faults = browser.new_page(offline=True), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        yield page
        assert not faults


def card(page, path):
    """Opens the file's class with all its pictures, and finds the file."""
    page.locator("#classes button").filter(has_text=path.split("/")[0]).click()
    page.locator("#shelf").get_by_role("button", name="Show").click()
    figures = page.locator("#shelf figure:has(.choices)")
    titles = figures.evaluate_all("all => all.map(f => encodeURI(f.title.toWellFormed()))")
    start = page.evaluate("path => encodeURI(path)", path.split('"')[0])
    return figures.nth(next(at for at, title in enumerate(titles) if title.startswith(start)))


def download(page, file):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    started.value.save_as(file)
    return file


def test_overrides_are_downloaded_and_obeyed(page, task, own_run, labels, tmp_path, monkeypatch):
    before = labels(own_run)
    assert "keep" not in (before[task.odd_name]["verdict"], before["unknown/0.jpg"]["verdict"])
    page.goto((own_run / "report.html").as_uri())
    card(page, task.odd_name).get_by_role("button", name="Keep").click()
    card(page, "unknown/0.jpg").get_by_role("button", name="→ =1+1").click()
    card(page, "<b>x/2.jpg").get_by_role("button", name="Drop").click()
    page.reload()  # Choices outlive a change of class, and a reload.
    menu = card(page, "=1+1/3.jpg").get_by_role("combobox")
    menu.focus()
    menu.select_option("<b>x")
    file = download(page, tmp_path / "mine.csv")

    with file.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)

    monkeypatch.setattr(embedder, "_call", lambda *_: pytest.fail("Features were recomputed."))
    assert task.train(own_run, "--corrections", file) == 0
    expected = {
        task.odd_name: ("keep", "=1+1"),
        "unknown/0.jpg": ("relabel", "=1+1"),
        "<b>x/2.jpg": ("outlier", ""),
        "=1+1/3.jpg": ("relabel", "<b>x"),
    }
    after = labels(own_run)
    corrected = {path: row for path, row in after.items() if row["reason"] == "your correction"}
    assert {path: (row["verdict"], row["label"]) for path, row in corrected.items()} == expected

    page.goto((own_run / "report.html").as_uri())
    assert page.locator("#tally").inner_text() == "0 new corrections, 4 obeyed in this run"
    card(page, "<b>x/2.jpg").get_by_role("button", name="Drop", pressed=True).click()
    undone = read_corrections(
        download(page, tmp_path / "undo.csv"), Findings.load(own_run).catalogue()
    )
    assert {key.path: entry for key, entry in undone.items()} == expected | {"<b>x/2.jpg": ("", "")}


def test_the_page_shows_the_run_and_names_stay_text(page, run):
    page.goto((run / "report.html").as_uri())
    metrics = json.loads((run / "metrics.json").read_text())
    figures = [f"{metrics['test_accuracy']:.1%}", *map(str, metrics["verdicts"].values()), "4"]
    assert page.locator(".tile strong").all_inner_texts() == figures
    assert page.locator("#classes .name").all_inner_texts() == ["<b>x", "=1+1", "unknown"]
    assert sorted(page.locator("#map text").all_text_contents()) == ["<b>x", "=1+1", "unknown"]
    assert page.locator("b").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "NaN" not in page.locator("#map").inner_html()
    text = page.locator("main").inner_text()
    assert "Copies test image unknown/0.jpg" in text
    assert "The trusted photo =1+1/3.jpg copies the test image =1+1/0.jpg" in text
    assert "looks like a web page" in text

    card(page, "unknown/0.jpg")
    closeness = page.locator("#shelf figcaption").filter(has_text="Closeness").all_inner_texts()
    values = [float(caption.split()[-1]) for caption in closeness]
    assert len(values) > 15
    assert values == sorted(values, reverse=True)
    page.get_by_role("button", name="Accept the rest").click()
    assert page.locator("#shelf .decided").count() > 0
