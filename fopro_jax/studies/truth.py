"""How well a run found the wrong files, on a task whose true labels are known."""

from pathlib import Path

import numpy as np

from fopro_jax.formats.tables import read_table

_BINS = 10


def score_cleaning(labels_csv: Path, truth_csv: Path) -> dict[str, float]:
    """`truth_csv` has path, given_label, true_label and kind. The kind `unknown` is not scored."""
    verdicts = {row["path"]: row for _, row in read_table(labels_csv, ("path", "verdict", "score"))}
    truth = [
        row
        for _, row in read_table(
            truth_csv, ("path", "given_label", "kind"), optional=("true_label",)
        )
        if row["kind"] != "unknown"
    ]
    return score_flags(
        flagged=np.array([verdicts[row["path"]]["verdict"] != "keep" for row in truth]),
        scores=np.array([float(verdicts[row["path"]]["score"]) for row in truth]),
        wrong=np.array([row["given_label"] != row.get("true_label") for row in truth]),
        kinds=np.array([row["kind"] for row in truth]),
    )


def score_flags(
    flagged: np.ndarray, scores: np.ndarray, wrong: np.ndarray, kinds: np.ndarray
) -> dict[str, float]:
    """Precision, recall and F1 of the flags, the share flagged of each kind, and calibration."""
    found = np.sum(flagged & wrong)
    return {
        "flagged": float(flagged.mean()),
        "precision": float(found / max(flagged.sum(), 1)),
        "recall": float(found / max(wrong.sum(), 1)),
        "f1": float(2 * found / max(flagged.sum() + wrong.sum(), 1)),
        "calibration_error": calibration_error(scores, ~wrong),
    } | {f"{kind}_flagged": float(flagged[kinds == kind].mean()) for kind in np.unique(kinds)}


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    """The expected calibration error over ten bins of equal width. [N], bool[N]."""
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, probabilities - outcomes)).sum() / len(outcomes))
