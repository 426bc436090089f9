"""Attentive Feature Regularization (Zhu et al., AAAI 2024), for one episode.

Each novel class borrows the prototypes of related base classes. Two attention blocks adapt
them, and they join the shots as training data for a one-layer classifier. Equation numbers are
the paper's. `config` is the few-shot config, of which `afr`, `head` and `scaling` are read.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from fopro_jax.fewshot import head
from fopro_jax.fewshot.episodes import BaseClasses, Episode
from fopro_jax.fewshot.geometry import class_means, cosine
from fopro_jax.fewshot.scaling import Scaling, fit_scaling, scale_features
from fopro_jax.vectors import unit


class BasePrototypes(NamedTuple):
    scaling: Scaling
    prototypes: jax.Array  # [classes, d], scaled like any feature
    names: jax.Array | None  # [classes, e]


class InstanceAttention(NamedTuple):
    """Wq, Wk, Wv and Wp, each [d, d]."""

    query: Any
    key: Any
    value: Any
    output: Any

    @classmethod
    def template(cls, ways: int, d: int) -> "InstanceAttention":
        return cls(*[head.Uniform((d, d), d)] * 4)

    def __call__(self, shot_means: jax.Array, related: jax.Array) -> jax.Array:
        """Eq 3 to 5: means [ways, d] and prototypes [ways, count, d] to calibrated prototypes.

        The products are regrouped so that each matrix meets one row per class:
        (f Wq)(P Wk)^T = (f Wq Wk^T) P^T, and softmax(.)(P Wv) = (softmax(.) P) Wv.
        """
        probe = shot_means @ self.query @ self.key.T
        attention = jax.nn.softmax(jnp.sum(probe[:, None] * related, -1) / len(self.key) ** 0.5)
        amplitude = jnp.sum(attention[..., None] * related, 1) @ self.value
        return jax.nn.relu(amplitude @ self.output)[:, None] + related


class FreeShift(NamedTuple):
    """`afr_lite`'s stand-in for instance attention, which is not in the paper.

    All that the four matrices produce is one shift per class, so this learns the shift itself.
    """

    shift: Any  # [ways, d]

    @classmethod
    def template(cls, ways: int, d: int) -> "FreeShift":
        return cls(head.Uniform((ways, d), d**2))

    def __call__(self, shot_means: jax.Array, related: jax.Array) -> jax.Array:
        # An Adam step on a matrix moves its output by the rate times the L1 norm of its input.
        gain = jnp.abs(related.mean(1)).sum(-1, keepdims=True)
        return jax.nn.relu(gain * self.shift)[:, None] + related


class ChannelAttention(NamedTuple):
    squeeze: head.Linear
    excite: head.Linear

    def __call__(self, calibrated: jax.Array, related: jax.Array) -> jax.Array:
        """Eq 6 and 7. All three arrays are [ways, count, d]."""
        rows = calibrated.reshape(-1, calibrated.shape[-1])
        gates = jax.nn.sigmoid(self.excite(jax.nn.relu(self.squeeze(rows))))
        return gates.reshape(related.shape) * calibrated + related


class Params(NamedTuple):
    """What an episode trains. A block that an ablation turns off is None."""

    head: head.Linear
    channel: ChannelAttention | None
    instance: InstanceAttention | FreeShift | None


def fit_base(base: BaseClasses, config: ConfigDict) -> BasePrototypes:
    scaling = fit_scaling(base, config.scaling)
    means = class_means(base.features, base.labels, base.size)
    return BasePrototypes(scaling, scale_features(means, scaling, config.scaling), base.names)


def select_related(base: BasePrototypes, episode: Episode, count: int) -> jax.Array:
    """Eq 1: the prototypes of the `count` nearest base classes, [ways, count, d].

    Nearness is the cosine between names or, without names, between mean features.
    """
    if episode.names is None or base.names is None:
        middle = base.prototypes.mean(0)
        relation = cosine(episode.support.mean(1) - middle, base.prototypes - middle)
    else:
        relation = cosine(episode.names, base.names)
    return base.prototypes[jax.lax.top_k(relation, min(count, len(base.prototypes)))[1]]


def contrastive_loss(members: jax.Array, temperature: float) -> jax.Array:
    """Eq 8 on unit vectors, with the minus sign that the paper omits. members: [ways, m, d]."""
    features, labels = head.flatten_classes(members)
    features = unit(features)
    similarity = features @ features.T / temperature
    same_class = labels @ labels.T > 0
    log_others = jax.nn.logsumexp(similarity, axis=1, where=~same_class, keepdims=True)
    pairs = same_class & ~jnp.eye(len(features), dtype=bool)
    return jnp.sum(jnp.where(pairs, log_others - similarity, 0)) / len(features)


def mean_gap_loss(support: jax.Array, fused: jax.Array) -> jax.Array:
    """Eq 9 as a mean of squares, for shots [ways, K, d] and prototypes [ways, count, d]."""
    return jnp.mean((support.mean(1) - fused.mean(1)) ** 2)


def init_params(key: jax.Array, ways: int, d: int, config: ConfigDict, lite: bool) -> Params:
    hidden = max(d // config.afr.reduction, 1)
    channel = ChannelAttention(head.linear(d, hidden), head.linear(hidden, d))
    instance = (FreeShift if lite else InstanceAttention).template(ways, d)
    template = Params(
        head=head.linear(d, ways),
        channel=channel if config.afr.channel_attention else None,
        instance=instance if config.afr.instance_attention else None,
    )
    return head.initialise(key, template)


def total_loss(
    params: Params, support: jax.Array, related: jax.Array, config: ConfigDict
) -> jax.Array:
    """Eq 11, for scaled shots [ways, K, d] and their related prototypes [ways, count, d]."""
    afr = config.afr
    fused = related
    if params.instance is not None:
        fused = params.instance(support.mean(1), related)
    if params.channel is not None:
        fused = params.channel(fused, related)
    members = jnp.concatenate([support, fused], axis=1)
    features, targets = head.flatten_classes(members if afr.train_on_shots else fused)
    loss = head.cross_entropy(head.logits(params.head, features, config.head), targets)
    if afr.contrastive_weight:
        loss += afr.contrastive_weight * contrastive_loss(members, afr.temperature)
    if afr.mse_weight:
        loss += afr.mse_weight * mean_gap_loss(support, fused)
    return loss


def train(
    params: Params, support: jax.Array, related: jax.Array, config: ConfigDict, stride: int = 1
) -> Params:
    """Minimises `total_loss`. A `stride` above one takes that many times fewer, longer steps."""
    return head.minimise(
        lambda params, _: total_loss(params, support, related, config),
        params,
        steps=-(-config.head.steps // stride),
        learning_rate=config.head.learning_rate * stride,
        weight_decay=config.head.weight_decay,
    )


def classify(
    base: BasePrototypes, episode: Episode, key: jax.Array, config: ConfigDict, lite: bool = False
) -> jax.Array:
    """Trains from scratch on the support set and scores the queries. Both are scaled already."""
    related = select_related(base, episode, config.afr.related)
    ways, _, d = related.shape
    params = init_params(key, ways, d, config, lite)
    params = train(params, episode.support, related, config, config.afr.lite_stride if lite else 1)
    return head.logits(params.head, episode.queries, config.head)
