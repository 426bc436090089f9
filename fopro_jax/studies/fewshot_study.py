"""Tables and plots that compare few-shot methods or settings on the same episodes."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from fopro_jax.errors import FoproError
from fopro_jax.studies.fewshot import FewShotResult, evaluate_fewshot, fewshot_config
from fopro_jax.studies.markdown import markdown_table

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One result of a study, with its paired gain over the first row of its column."""

    row: str
    features: str
    result: FewShotResult
    gain: float
    gain_ci95: float

    @property
    def column(self) -> tuple[str, int]:
        return self.features, self.result.config.shots


def run_study(
    features: Sequence[str | Path], config: ConfigDict, base_features: Sequence[str | Path] = ()
) -> list[Cell]:
    """Evaluates each of `config.study.rows` on each file, at each of `config.study.shots`.

    Args:
      base_features: None, one for all files, or one for each.
    """
    bases = list(base_features or [config.base_features])
    if len(bases) not in (1, len(features)):
        raise FoproError(
            f"There are {len(features)} feature files and {len(bases)} base files. "
            "Give --base-features one file, or one for each."
        )
    try:
        rows = [
            (str(label), dict(row)) for label, row in config.study.rows or [(config.method, ())]
        ]
    except (TypeError, ValueError) as error:
        raise FoproError("Each of study.rows must be (label, ((key, value), ...)).") from error
    # Every config is checked before the first, possibly long, run.
    columns = [
        (path, [fewshot_config(config, **{"base_features": base, "shots": k} | s) for _, s in rows])
        for path, base in zip(features, bases * (len(features) // len(bases)), strict=True)
        for k in config.study.shots or (config.shots,)
    ]
    cells = []
    for path, configs in columns:
        results: list[FewShotResult] = []
        for (label, _), settings in zip(rows, configs, strict=True):
            results.append(result := evaluate_fewshot(path, config=settings))
            gain, ci95 = result.gain_over(results[0])
            cells.append(
                Cell(row=label, features=str(path), result=result, gain=gain, gain_ci95=ci95)
            )
            if len(rows) * len(columns) > 1:
                logger.info(
                    "%s, %d-shot, %s: %.2f%%", path, settings.shots, label, 100 * result.accuracy
                )
    return cells


def format_table(cells: Sequence[Cell]) -> str:
    """Markdown: the accuracy in percent and, in brackets, the paired gain over the first row."""
    titles = _column_titles(cells)
    table = {"": ["", *titles.values()]}
    for cell in cells:
        text = f"{100 * cell.result.accuracy:.2f} ± {100 * cell.result.ci95:.2f}"
        if cell.row != cells[0].row:
            text += f" ({100 * cell.gain:+.2f} ± {100 * cell.gain_ci95:.2f})"
        table.setdefault(cell.row, [cell.row]).append(text)
    return markdown_table(*table.values())


def plot_study(cells: Sequence[Cell], path: str | Path, x_label: str) -> None:
    """Draws accuracy against the rows, one panel for each column."""
    from matplotlib.figure import Figure

    titles = _column_titles(cells)
    figure = Figure(figsize=(4.5 * len(titles), 3.2), layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        chosen = [cell for cell in cells if cell.column == column]
        accuracies = [100 * cell.result.accuracy for cell in chosen]
        errors = [100 * cell.gain_ci95 for cell in chosen]
        panel.axhline(accuracies[0], color="grey", linestyle=":")
        panel.errorbar([cell.row for cell in chosen], accuracies, errors, marker="o", capsize=3)
        panel.set(xlabel=x_label, ylabel="Accuracy (%)")
        panel.set_title(title, parse_math=False)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _column_titles(cells: Sequence[Cell]) -> dict[tuple[str, int], str]:
    paths = {cell.features for cell in cells}
    stems_differ = len({Path(path).stem for path in paths}) == len(paths)

    def title(path: str, shots: int) -> str:
        name = Path(path).stem if stems_differ else path
        return f"{name}, {shots}-shot" if len(paths) > 1 else f"{shots}-shot"

    return {cell.column: title(*cell.column) for cell in cells}
