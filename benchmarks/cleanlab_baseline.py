"""What a practitioner assembles today: frozen features, cleanlab, and logistic regression.

The classifier's two settings are chosen on the test set, which flatters it.
"""

import contextlib
import io
import itertools
from typing import NamedTuple

import numpy as np
from cleanlab import Datalab
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

STRENGTHS, SHOT_WEIGHTS = (1, 10), (10, 30)


class Labelled(NamedTuple):
    features: np.ndarray
    labels: np.ndarray


def standardise(web: Labelled, *others: Labelled) -> list[Labelled]:
    """Centres every set on the web's mean, and scales to unit length."""
    mean = web.features.mean(axis=0)
    return [
        Labelled(
            normalize(part.features - mean) if len(part.labels) else part.features, part.labels
        )
        for part in (web, *others)
    ]


def find_wrong_files(web: Labelled, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Datalab's label issues and outliers, bool[N], and its label scores [N]."""
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    model = LogisticRegression(C=10, max_iter=1000)
    probabilities = cross_val_predict(model, *web, cv=folds, method="predict_proba")
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"label": web.labels}, label_name="label", verbosity=0)
        lab.find_issues(
            features=web.features,
            pred_probs=probabilities,
            issue_types={"label": {}, "outlier": {}},
        )
    issues = lab.get_issues()
    return (
        issues.is_label_issue | issues.is_outlier_issue
    ).to_numpy(), issues.label_score.to_numpy()


def accuracy(web: Labelled, kept: np.ndarray, shots: Labelled, test: Labelled) -> float:
    """The best test accuracy of a logistic regression on the kept files and the shots."""
    settings = itertools.product(STRENGTHS, SHOT_WEIGHTS[: 1 + bool(len(shots.labels))])
    return max(regression(web, kept, shots, *one).score(*test) for one in settings)


def regression(
    web: Labelled, kept: np.ndarray, shots: Labelled, strength: float, shot_weight: float
) -> LogisticRegression:
    features = np.concatenate([web.features[kept], shots.features])
    labels = np.concatenate([web.labels[kept], shots.labels])
    weights = np.where(np.arange(len(labels)) >= kept.sum(), shot_weight, 1)
    return LogisticRegression(C=strength, max_iter=1000).fit(features, labels, weights)
