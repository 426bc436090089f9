"""The map of a trained network's classes, which tells unknown photos and has room for new classes.

It needs nothing of a method but features. Its axes shrink the ways in which images of one class
differ, and above all the ways in which real photos differ from web images. What is left tells
classes apart, even classes that the model has never seen.

Shapes: B queries, n examples, C classes, D features, d of them after `compress`, e axes.
Functions that take `Rows` use operators alone, and so run in NumPy and under `jit`.
"""

from typing import Any, NamedTuple

import numpy as np

from fopro_jax.vectors import fold_channels, unit_rows

Rows = Any

MAX_WIDTH = 1280
_EXAMPLE_WEIGHT = 0.5  # Of the nearest example in `familiarity`, beside the prototype.
_HANDICAP, _BLIND_HANDICAP = 0.45, 0.1
SHARPNESS = 20.0  # Logits per unit of cosine.


class Atlas(NamedTuple):
    centre: Rows  # [d]
    axes: Rows  # [d, e]
    prototypes: Rows  # [C, e], from web images and trusted photos, of unit length
    web_prototypes: Rows  # [C, e], from web images alone
    examples: Rows  # [n, d]
    labels: Rows  # int[n], of the examples
    thresholds: Rows  # [C], the least familiarity of a known photo; -inf if there is no telling
    handicaps: Rows  # [C], taken off the cosine of an added class
    typical: Rows  # [], the mean familiarity of web images
    shots: Rows  # [], trusted photos per trained class


def compress(features: Rows) -> Rows:
    """[B, D] -> [B, d], of unit length."""
    return unit_rows(fold_channels(features, MAX_WIDTH))


def locate(atlas: Atlas, features: Rows) -> Rows:
    """Compressed features among the prototypes. [B, d] -> [B, e], of unit length."""
    return unit_rows((features - atlas.centre) @ atlas.axes)


def familiarity(atlas: Atlas, features: Rows) -> Rows:
    """How much each photo is like each example and its class. [B, d] -> [B, n].

    Prototypes tell a neighbouring class from a known one. Plain cosines with the examples tell
    what is far from all, such as a bear among office things.
    """
    points = locate(atlas, features)
    mixed, web = points @ atlas.prototypes.T, points @ atlas.web_prototypes.T
    nearer = (mixed + web + abs(mixed - web)) / 2
    return nearer[:, atlas.labels] + _EXAMPLE_WEIGHT * (features @ atlas.examples.T)


def strangeness(atlas: Atlas, features: Rows) -> Rows:
    """Positive for a photo of no known class. [B, d] -> [B]."""
    return (atlas.thresholds[atlas.labels] - familiarity(atlas, features)).min(axis=1)


def extend_logits(atlas: Atlas, features: Rows, logits: Rows) -> Rows:
    """The trained classes' logits, then those of the added classes. [B, d], [B, T] -> [B, C].

    An added class wins when its prototype is the nearest of all. Otherwise nothing changes.
    """
    trained = logits.shape[1]
    cosines = locate(atlas, features) @ atlas.prototypes.T - atlas.handicaps
    lead = cosines[:, trained:] - cosines[:, :trained].max(axis=1, keepdims=True)
    return logits.__array_namespace__().hstack(
        [logits, logits.max(axis=1, keepdims=True) + SHARPNESS * lead]
    )


def add_class(atlas: Atlas, photos: np.ndarray) -> Atlas:
    """The atlas with one more class, from photos [K, d]. The mean class counts as one more."""
    guess = atlas.prototypes.mean(axis=0)
    count, classes = len(photos), len(atlas.prototypes)
    prototype = unit_rows(guess + locate(atlas, photos).sum(axis=0))[None]
    # A class that few photos define is less like its own members than the others are.
    threshold = atlas.thresholds.max() * (count + 4) / (count + 5)
    # Real photos resemble each other, whatever they show. That would favour the new class over
    # those known mostly from the web, so it pays for how far its photos lie from web images.
    gap = atlas.typical - familiarity(atlas, photos).max(axis=1)
    handicap = _HANDICAP * max(gap.mean(), 0) / (1 + atlas.shots) ** 2
    if np.isinf(threshold):  # Drawn without images: its prototypes are only class vectors.
        handicap = _BLIND_HANDICAP
    return atlas._replace(
        prototypes=np.concatenate([atlas.prototypes, prototype]),
        web_prototypes=np.concatenate([atlas.web_prototypes, prototype]),
        examples=np.concatenate([atlas.examples, photos], dtype=atlas.examples.dtype),
        labels=np.concatenate([atlas.labels, np.full(count, classes)], dtype=np.int32),
        thresholds=np.append(atlas.thresholds, [threshold]).astype(np.float32),
        handicaps=np.append(atlas.handicaps, [handicap]).astype(np.float32),
    )
