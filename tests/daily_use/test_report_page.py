"""The report in a real browser, used as a person would."""

import collections
import dataclasses
import json

import pytest
from playwright.sync_api import sync_playwright

from fopro_jax.review.findings import Findings
from fopro_jax.review.report import render_report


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
    assert "Copies test photo unknown/0.jpg" in text
    assert "The trusted photo =1+1/3.jpg copies the test photo =1+1/0.jpg" in text
    assert "looks like a web page" in text

    page.locator("#classes button").filter(has_text="unknown").click()
    page.locator("#shelf").get_by_role("button", name="Show").click()
    closeness = page.locator("#shelf figcaption").filter(has_text="Closeness").all_inner_texts()
    values = [float(caption.split()[-1]) for caption in closeness]
    assert len(values) > 15
    assert values == sorted(values, reverse=True)


def test_long_names_are_whole_and_fit_a_phone(page, run, tmp_path):
    findings = Findings.load(run)
    long = {name: f"{'x' * 50}{name}{'y' * 50}" for name in findings.class_names}
    keys = ("given_label", "label", "likeliest")
    files = [
        one._replace(**{key: long.get(getattr(one, key), "") for key in keys})
        for one in findings.files
    ]
    mistakes = collections.Counter([tuple(long.values())[:2]])
    metrics = {key: x for key, x in findings.metrics.items() if key != "test_class_accuracy"}
    renamed = dataclasses.replace(
        findings, class_names=tuple(long.values()), files=files, mistakes=mistakes, metrics=metrics
    )
    (tmp_path / "report.html").write_text(
        render_report(renamed, *[lambda rows: [b""] * len(rows)] * 2)
    )
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    cut = "all => all.filter(node => node.scrollWidth > node.clientWidth).length"
    assert page.locator("#classes button, .name, td, section").evaluate_all(cut) == 0
