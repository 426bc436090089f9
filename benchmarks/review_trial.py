"""Cleans a run in `fopro review` as a user would, in headless Chromium, and counts the clicks.

    python benchmarks/review_trial.py RUN TASK/truth.csv [--search WORDS]

In each round the user corrects the wrong verdicts of "Worth a look" from the truth, keeps or
drops the others as proposed, and applies. With `--search`, the first round begins by
correcting its hits. Files of kind `unknown` are skipped, and not scored. RUN is changed.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

import fopro_jax
from fopro_jax.formats.tables import read_table
from fopro_jax.studies.truth import score_cleaning


def table(file: Path, *columns: str) -> dict[str, dict[str, str]]:
    return {cells["path"]: cells for _, cells in read_table(file, ("path", *columns))}


def corrections(page: Page, truth: dict[str, dict[str, str]], labels: dict[str, str]) -> list:
    """What to click in the view. Files that already have their `labels` need nothing."""
    clicks = []
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")
    for card in page.locator("#grid > li").all():
        one = truth.get(card.get_attribute("aria-label") or "")
        if one is None or one["true_label"] == labels.get(one["path"]):
            continue
        choice = {"": "Drop", one["given_label"]: "Keep"}.get(one["true_label"], "Relabel")
        clicks.append(card.get_by_role("button", name=choice))
        if choice == "Relabel":
            clicks.append(page.get_by_role("option", name=one["true_label"], exact=True).last)
    return clicks


def one_round(page: Page, truth: dict, labels: dict[str, str], words: str) -> int:
    """Returns the number of clicks."""
    hits = []
    if words:
        page.get_by_label("Search", exact=True).fill(words)
        page.keyboard.press("Enter")
        expect(page.locator("#title")).to_contain_text(words, timeout=60_000)
        for target in (hits := corrections(page, truth, labels)):
            target.click()
    page.get_by_role("button", name="Worth a look").click()
    expect(page.locator("#title")).to_have_text("Worth a look")
    clicks = corrections(page, truth, labels)
    for card in page.locator("#grid > li").all():
        if card.get_attribute("aria-label") in truth:
            clicks.append(card.get_by_role("checkbox"))
    clicks += [page.get_by_role("button", name=name) for name in ("Accept", "Apply")]
    for target in clicks:
        target.click()
    expect(page.locator("#outcome")).to_be_visible(timeout=60_000)
    expect(page.locator("#stored")).to_contain_text("up to date", timeout=600_000)
    return len(hits) + 1 + len(clicks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--search", default="", metavar="WORDS")
    args = parser.parse_args()
    truth = table(args.truth, "given_label", "true_label", "kind")
    truth = {path: one for path, one in truth.items() if one["kind"] != "unknown"}

    def f1() -> float:
        return score_cleaning(args.run / "labels.csv", args.truth)["f1"]

    def kept_wrongly() -> set[str]:
        found = table(args.run / "labels.csv", "verdict")
        wrong = (path for path, x in truth.items() if x["true_label"] != x["given_label"])
        return {path for path in wrong if found[path]["verdict"] == "keep"}

    missed = kept_wrongly()
    print(
        "| Round | Clicks so far | F1 | Wrong files, kept at first and still |\n|---|---|---|---|"
    )
    print(f"| 0 | 0 | {f1():.1%} | {len(missed)} |")
    with fopro_jax.open_review(args.run) as app, sync_playwright() as playwright:
        page, clicks = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(),
            0,
        )
        page.goto(app.url)
        for number in range(1, args.rounds + 1):
            found = table(args.run / "labels.csv", "label")
            labels = {path: one["label"] for path, one in found.items()}
            clicks += one_round(page, truth, labels, args.search * (number == 1))
            print(f"| {number} | {clicks} | {f1():.1%} | {len(missed & kept_wrongly())} |")

    said = table(args.run / "corrections.csv", "label")
    with tempfile.TemporaryDirectory() as folder:
        fopro_jax.export_cleaned(args.run, Path(folder) / "clean.csv", form="list")
        exported = table(Path(folder) / "clean.csv", "label")
    trained = table(args.run / "labels.csv", "label", "reason", "duplicate_group")
    exported = {"/".join(Path(path).parts[-2:]): one["label"] for path, one in exported.items()}
    # Of a group of copies, only one is exported.
    obeyed = sum(
        trained[path]["label"] == one["label"]
        and exported.get(path, one["label"] if trained[path]["duplicate_group"] else "")
        == one["label"]
        for path, one in said.items()
    )
    print(f"The retrained run and the export obey {obeyed} of {len(said)} corrections.")


if __name__ == "__main__":
    main()
