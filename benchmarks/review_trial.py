"""Cleans a run in `fopro review` as a user would, in headless Chromium, and counts the clicks.

    python benchmarks/review_trial.py RUN TASK/truth.csv

In each round the user corrects the wrong verdicts of "Worth a look" from the truth, accepts the
rest and applies. Files of kind `unknown` are not scored. RUN is changed.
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


def one_round(page: Page, truth: dict[str, dict[str, str]], labels: dict[str, str]) -> int:
    """Returns the number of clicks. Files that already have their `labels` need none."""
    clicks = [page.get_by_role("button", name="Worth a look")]
    clicks[0].click()
    expect(page.locator("#title")).to_have_text("Worth a look")
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")
    for card in page.locator("#grid > li").all():
        one = truth.get(card.get_attribute("aria-label") or "")
        if one is None or one["true_label"] == labels.get(one["path"]):
            continue
        choice = {"": "Drop", one["given_label"]: "Keep"}.get(one["true_label"], "Relabel")
        clicks.append(card.get_by_role("button", name=choice))
        if choice == "Relabel":
            clicks.append(page.get_by_role("option", name=one["true_label"], exact=True).last)
    clicks += [page.get_by_role("button", name=name) for name in ("Accept", "Apply")]
    for target in clicks[1:]:
        target.click()
    expect(page.locator("#outcome")).to_be_visible(timeout=60_000)
    expect(page.locator("#stored")).to_contain_text("up to date", timeout=600_000)
    return len(clicks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    truth = table(args.truth, "given_label", "true_label", "kind")
    truth = {path: one for path, one in truth.items() if one["kind"] != "unknown"}

    def f1() -> float:
        return score_cleaning(args.run / "labels.csv", args.truth)["f1"]

    print(f"| Round | Clicks so far | F1 |\n|---|---|---|\n| 0 | 0 | {f1():.1%} |")
    with fopro_jax.open_review(args.run) as app, sync_playwright() as playwright:
        page, clicks = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(),
            0,
        )
        page.goto(app.url)
        for number in range(1, args.rounds + 1):
            found = table(args.run / "labels.csv", "label")
            clicks += one_round(page, truth, {path: one["label"] for path, one in found.items()})
            print(f"| {number} | {clicks} | {f1():.1%} |", flush=True)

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
