"""Runs one AFR episode in `fopro_jax` and in the PyTorch reference, from the same weights.

python -m benchmarks.afr_parity
"""

import jax
import numpy as np
import torch

from benchmarks import afr_reference as reference
from fopro_jax.config import load_config
from fopro_jax.fewshot import afr, head
from fopro_jax.fewshot.episodes import BaseClasses, Episode
from fopro_jax.fewshot.scaling import scale_features

_BASE_CLASSES = 12


def as_reference(params):
    """Our parameters under the reference's names."""
    weights = dict(zip(("wq", "wk", "wv", "wp"), params.instance, strict=True))
    for name, layer in zip(("fc1", "fc2", "head"), (*params.channel, params.head), strict=True):
        weights |= {name: layer.kernel, f"{name}_bias": layer.bias[None]}
    return {name: torch.tensor(np.asarray(array)) for name, array in weights.items()}


def differences(config, d):
    """How far the two are apart after `config.head.steps`, each relative to the reference.

    Returns:
      `loss` before the first step, the `scores` of the queries, and `weights`: the largest, over
      the arrays, of the distance between the two results as a share of the distance travelled.
    """
    rng = np.random.default_rng(config.seed)
    labels = np.arange(20 * _BASE_CLASSES) % _BASE_CLASSES
    shapes = (len(labels), d), (config.ways, config.shots, d), (30, d)
    base, support, queries = (rng.random(shape, np.float32) for shape in shapes)
    base += rng.random((_BASE_CLASSES, d), np.float32)[labels]
    base_names, names = (
        rng.standard_normal((n, 8), np.float32) for n in (_BASE_CLASSES, config.ways)
    )

    @jax.jit
    def ours(key, base, labels, support, queries):
        fitted = afr.fit_base(BaseClasses(base, labels, base_names, _BASE_CLASSES), config)
        shots, asked = (
            scale_features(x, fitted.scaling, config.scaling) for x in (support, queries)
        )
        related = afr.select_related(fitted, Episode(shots, asked, names), config.afr.related)
        first = afr.init_params(key, config.ways, d, config, lite=False)
        last = afr.train(first, shots, related, config)
        loss = afr.total_loss(first, shots, related, config)
        return first, last, loss, head.logits(last.head, asked, config.head)

    with jax.default_matmul_precision("highest"):
        first, last, our_loss, our_scores = ours(
            jax.random.key(config.seed), base, labels, support, queries
        )

    first, last = as_reference(first), as_reference(last)
    base_set = torch.tensor(base), torch.tensor(labels)
    shots, asked, prototypes = (
        reference.scale_features(x, *base_set, config)
        for x in (torch.tensor(support), torch.tensor(queries), reference.class_means(*base_set))
    )
    related = reference.select(
        torch.tensor(names), torch.tensor(base_names), prototypes, config.afr.related
    )
    loss = reference.loss(first, shots, related, config).item()
    trained = reference.train(first, shots, related, config)
    scores = reference.logits(trained, asked, config).numpy()
    return {
        "loss": abs(float(our_loss) / loss - 1),
        "scores": float(np.abs(our_scores - scores).max() / np.abs(scores).max()),
        "weights": max(
            float((last[name] - end).norm() / (end - first[name]).norm())
            for name, end in trained.items()
            if name != "head_bias" or config.head.kind == "linear"  # A cosine head has no bias.
        ),
    }


if __name__ == "__main__":
    for name, value in differences(load_config("fewshot", {"head.steps": 10}), d=640).items():
        print(f"{name}: {value:.1e}")
