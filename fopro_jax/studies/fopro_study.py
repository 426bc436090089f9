"""The FoPro paper's studies: variants of one config, at several K, over several seeds.

Each cell is an ordinary run folder, so a study resumes, and studies in one folder share runs.
"""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.config import override
from fopro_jax.data.sources import Source, open_source
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import write_json
from fopro_jax.jobs.inputs import check_outside
from fopro_jax.jobs.plan import Plan
from fopro_jax.jobs.settings import complete
from fopro_jax.jobs.train import train
from fopro_jax.jobs.used_keys import refuse_unused, why_unused, without_unused
from fopro_jax.studies.markdown import markdown_table
from fopro_jax.training import hosts

logger = logging.getLogger(__name__)

BASELINES = (
    *("vanilla", "mopro", "scc", "decoupling", "coteaching", "peer_learning", "mentornet"),
    *("curriculumnet", "cleannet"),
)
PAPER_SHOTS = (0, 1, 2, 4, 8, 16)
# Each study's default numbers of shots.
STUDIES = {"methods": (1,), "shots": PAPER_SHOTS, "gap": PAPER_SHOTS, "relation": (1,)}
_TITLES = {
    "test_accuracy": "Top-1",
    "test_top5_accuracy": "Top-5",
    "web_test_accuracy": "Web top-1",
    "gap": "Gap",
}


@dataclasses.dataclass(frozen=True)
class Row:
    """`scores` holds, for each figure that was measured, a fraction for each seed."""

    variant: str
    shots: int
    scores: dict[str, list[float]]


def run_study(
    study: str,
    config: ConfigDict,
    sources: Mapping[str, Source | None],
    workdir: Path,
    *,
    methods: Sequence[str] = (),
    shots: Sequence[int] = (),
    seeds: int = 3,
    overwrite: bool = False,
) -> list[Row]:
    """Trains what is not yet trained, and writes `workdir`/STUDY.json and STUDY.png.

    Args:
        sources: `web`, `real`, `test` and `web_test`, as `train` takes them.
        seeds: Each seed also draws its own shots, the same for every variant.
    """
    config = complete(config)
    check_outside(workdir, *sources.values())
    variants = _variants(study, config, methods)
    if seeds < 1:
        raise FoproError(f"A study needs at least one seed, not {seeds}.")
    if study == "gap" and sources["web_test"] is None:
        raise FoproError("The gap study needs --web-test: web files that are not in --web.")
    counts = _shot_counts(study, config, shots, sources)

    rows = []
    for (variant, settings), k in itertools.product(variants.items(), counts):
        scores: dict[str, list[float]] = {}
        for seed in range(config.seed, config.seed + seeds):
            run = workdir / f"{variant}-k{k}-seed{seed}"
            logger.info("\n%s", run)
            seeded = override(settings, {"seed": seed, "shot_seed": config.shot_seed + seed + 1})
            arguments: dict[str, Any] = {**sources, "shots": k, "overwrite": overwrite}
            metrics = train(**arguments, workdir=run, config=without_unused(seeded))
            for name in ("test", "web_test"):
                if metrics.get(f"{name}_left_out") and f"{name}_accuracy" not in metrics:
                    flag = "--" + name.replace("_", "-")
                    raise FoproError(f"Every image of {flag} trained. Give others to score on.")
            if "web_test_accuracy" in metrics:
                metrics["gap"] = metrics["web_test_accuracy"] - metrics["test_accuracy"]
            for key in filter(metrics.__contains__, _TITLES):
                scores.setdefault(key, []).append(metrics[key])
        rows.append(Row(variant, k, scores))
    if hosts.is_first():
        write_json(workdir / f"{study}.json", list(map(dataclasses.asdict, rows)))
        plot_study(rows, workdir / f"{study}.png")
    return rows


def format_table(rows: Sequence[Row]) -> str:
    """Markdown, in percent: the mean over seeds and, with several, their standard deviation."""

    def cell(values: list[float]) -> str:
        mean, spread = _mean_and_spread(values)
        return f"{mean:.1f} ± {spread:.1f}" if len(values) > 1 else f"{mean:.1f}"

    return markdown_table(
        ["", "K", *(_TITLES[key] for key in rows[0].scores)],
        *([row.variant, str(row.shots), *map(cell, row.scores.values())] for row in rows),
    )


def plot_study(rows: Sequence[Row], path: Path) -> None:
    """A panel for top-1, and one for the gap: against K, or side by side if there is one K."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    keys = [key for key in ("test_accuracy", "gap") if key in rows[0].scores]
    variants = list(dict.fromkeys(row.variant for row in rows))
    counts = [str(row.shots) for row in rows if row.variant == variants[0]]
    colours = colormaps["tab10" if len(variants) <= 10 else "tab20"]
    figure = Figure(figsize=(1.5 + 5 * len(keys), 3.8), layout="constrained")
    for panel, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        title = f"{_TITLES[key]} (%)"
        for index, variant in enumerate(variants):
            own = [_mean_and_spread(row.scores[key]) for row in rows if row.variant == variant]
            means, spreads = np.transpose(own)
            style = {"marker": "o", "capsize": 3, "color": colours(index)}
            if len(counts) > 1:
                panel.errorbar(counts, means, spreads, label=variant, **style)
                panel.set(xlabel="Trusted photos per class, K", ylabel=title)
            else:
                panel.errorbar(means, [variant], xerr=spreads, **style)
                panel.set(xlabel=f"{title} at K={counts[0]}", ylim=(len(variants) - 0.5, -0.5))
        panel.grid(alpha=0.3)
    if len(counts) > 1:
        figure.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def _mean_and_spread(values: list[float]) -> tuple[float, float]:
    spread = np.std(values, ddof=1) if len(values) > 1 else 0.0
    return 100 * float(np.mean(values)), 100 * float(spread)


def _variants(study: str, config: ConfigDict, methods: Sequence[str]) -> dict[str, ConfigDict]:
    """Every config, checked before the first long run."""
    if study == "relation":
        if methods:
            raise FoproError("The relation study is of fopro_paper alone. Leave out --methods.")
        changes = {
            "fopro_paper": {"method": "fopro_paper", "fopro.relation": "learned"},
            "fopro_paper_cosine": {"method": "fopro_paper", "fopro.relation": "cosine"},
        }
    else:
        everyone = (*BASELINES, "fopro_paper", config.method)
        names = methods or (everyone if study == "methods" else [config.method])
        changes = {name: {"method": name} for name in names}
    variants = {name: complete(override(config, change)) for name, change in changes.items()}
    plans = list(map(Plan.of, variants.values()))
    refuse_unused(
        config, lambda key: "" if key == "seed" else min(why_unused(x, key) for x in plans)
    )
    return variants


def _shot_counts(
    study: str, config: ConfigDict, asked: Sequence[int], sources: Mapping[str, Source | None]
) -> list[int]:
    """The values of K. One that no class can fill would only repeat a smaller one's run."""
    if "shots" in config:
        if set(asked) - {config.shots}:
            raise FoproError("Give K after the preset's colon or with --shots, not both.")
        asked = [config.shots]
    real = sources["real"]
    most = 0 if real is None else int(np.bincount(open_source(real).labels).max())
    if not all(0 <= k <= most for k in asked):
        has = f"--real has up to {most} photos of a class" if real else "there is no --real"
        raise FoproError(f"K must be from 0 to {most}, because {has}.")
    return sorted(set(asked)) or [k for k in STUDIES[study] if k <= most] or [0]
