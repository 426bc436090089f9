"""What else one can do with the same features. Each chooses its settings on the test set."""

import functools
import itertools

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize
from transformers import AutoTokenizer, SiglipTextModel

from benchmarks import cleanlab_baseline as baseline
from benchmarks.tasks import CLASS_TOKEN, SIGLIP
from fopro_jax.studies.truth import score_flags

_REPO = "google/siglip2-base-patch16-224"
_PROMPTS = ("{}", "a photo of a {}.", "this is a photo of {}.")
_FEATURES = {"SigLIP 2": [SIGLIP], "DINOv2": [CLASS_TOKEN], "both": [SIGLIP, CLASS_TOKEN]}


def accuracies(task, shots, seed):
    """By alternative. Those that need trusted photos are missing without any."""
    taken = task.shots(shots, seed)
    photos, labels = task.encoded.features[taken].astype(np.float32), task.roster.labels[taken]
    found = {
        "Zero-shot": max(_score(task, task.test[:, SIGLIP] @ names.T) for names in _names(task))
    }
    if shots:
        found["ProKeR"] = _proker(task, photos[:, SIGLIP], labels, shots)
    for features in _FEATURES:
        web, trusted, test = _sets(task, features, photos, labels)
        scores = {"cleanlab": baseline.accuracy(web, ~flags(task, features)[0], trusted, test)}
        if shots:
            scores["Photos alone"] = baseline.accuracy(
                web, np.zeros(len(task.given), bool), trusted, test
            )
        found |= {name: max(score, found.get(name, 0)) for name, score in scores.items()}
    return found


def best_cleaning(task):
    """cleanlab's flags, on the features that give it the highest F1."""
    rows, wrong = task.is_scored, task.truth != task.given
    found = (flags(task, features) for features in _FEATURES)
    scored = (score_flags(x[rows], y[rows], wrong[rows], task.kinds[rows]) for x, y in found)
    return max(scored, key=lambda one: one["f1"])


@functools.cache
def flags(task, features):
    web, _, _ = _sets(task, features, task.test[:0], task.test_labels[:0])
    return baseline.find_wrong_files(web, seed=0)


def _sets(task, features, photos, labels):
    def side_by_side(rows):
        parts = [rows[:, part] for part in _FEATURES[features]]
        return np.hstack([normalize(part) if len(part) else part for part in parts])

    web = task.encoded.features[task.roster.web].astype(np.float32)
    parts = (web, task.given), (photos, labels), (task.test, task.test_labels)
    return baseline.standardise(*(baseline.Labelled(side_by_side(x), y) for x, y in parts))


def _proker(task, photos, labels, shots):
    """Zero-shot cosines, plus a kernel regression of their errors."""
    test, width, best = task.test[:, SIGLIP], 3 if shots == 1 else 1.5, 0
    for names, ridge in itertools.product(_names(task), (0.05, 0.2, 1, 5)):
        errors = np.eye(len(names))[labels] - photos @ names.T
        model = KernelRidge(alpha=ridge, kernel="rbf", gamma=width / 2).fit(photos, errors)
        best = max(best, _score(task, test @ names.T + model.predict(test)))
    return best


def _score(task, scores):
    return np.mean(scores.argmax(axis=1) == task.test_labels)


@functools.cache
@torch.inference_mode()
def _names(task):
    """[prompts, C, 768], from transformers."""
    texts = [
        prompt.format(name.replace("_", " ").lower())
        for prompt in _PROMPTS
        for name in task.sets.class_names
    ]
    tokens = AutoTokenizer.from_pretrained(_REPO)(
        texts, padding="max_length", max_length=64, return_tensors="pt"
    )
    vectors = SiglipTextModel.from_pretrained(_REPO)(**tokens).pooler_output.numpy()
    return normalize(vectors).reshape(len(_PROMPTS), -1, vectors.shape[1])
