"""The default recipe's relation module: from similarities to the probability of each true class.

It is a model of how a file got its label. The file is junk, or shows class t with a probability
that grows with its similarity to prototype t. Whoever filed it then chose t, or slipped: into a
class that it looks like, or one that t is often taken for. Fitting the given labels by maximum
likelihood finds the noise rate with no help. Shapes are as in `losses`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from fopro_jax.webly.correction import at_label
from fopro_jax.webly.state import Params

_SCALE, _CARE = 20.0, 1.5  # Where the fit starts, and stays if the data say nothing.
_JUNK_SHARPNESS = 6.0
_MIN_NATS, _MAX_TESTED = 5.0, 10_000


def can_judge(similarities: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the features know enough to contradict a label. [N, C], [N].

    Weak features with right labels look just like good features with random ones. So either the
    prototypes mostly agree with the labels, or some noise must explain them far better than none.
    """
    stride, chance = 1 + len(labels) // _MAX_TESTED, 1 / similarities.shape[1]
    similarities, labels = similarities[::stride], labels[::stride]
    if np.mean(similarities.argmax(axis=1) == labels) > (1 + chance) / 2:
        return True
    noise, likelihoods = np.linspace(0, 0.8, 17)[:, None], []
    for scale in np.geomspace(0.5, 100, 40):
        own = scipy.special.softmax(scale * similarities, axis=1)[np.arange(len(labels)), labels]
        likelihoods.append(np.log((1 - noise) * own + noise * chance + 1e-30).sum(axis=1))
    return bool(np.max(likelihoods) - np.max(likelihoods, axis=0)[0] > _MIN_NATS)


def init_relation(classes: int) -> Params:
    return {
        "log_scale": np.float32(np.log(_SCALE)),
        "class_bias": np.zeros(classes, np.float32),
        "junk_below": np.float32(-1.3),
        "care": np.float32(_CARE),
        "look_alike": np.float32(0),
        "confusion": np.zeros((classes, classes), np.float32),
    }


def joint_probabilities(
    params: Params,
    similarities: Array,
    typicality: Array,
    labels: Array,
    frequencies: Array,
    max_look_alike: float,
) -> Array:
    """P(true class, given label | image), with junk as the last class.

    similarities [B, C], typicality [B], labels [B], frequencies [C] of the labels -> [B, C + 1].
    Without `max_look_alike`, clean labels could be read as slips that always hit the mark.
    """
    junk = jax.nn.sigmoid(_JUNK_SHARPNESS * (params["junk_below"] - typicality))[:, None]
    logits = (
        jnp.exp(params["log_scale"]) * similarities + params["class_bias"] + jnp.log(frequencies)
    )
    # `care` is the log odds of filing an image under its own class rather than any other.
    own = params["care"] + np.log(len(frequencies) - 1)
    habits = jnp.exp(params["confusion"] + own * jnp.eye(len(frequencies)))
    pull = jnp.exp(max_look_alike * jax.nn.sigmoid(params["look_alike"]) * similarities)
    filed = at_label(pull, labels)[:, None] * habits.T[labels] / (pull @ habits.T)
    return jnp.hstack(
        [(1 - junk) * jax.nn.softmax(logits) * filed, junk * frequencies[labels, None]]
    )


def label_loss(joint: Array, junk_bonus: Array) -> Array:
    """The negative log likelihood of each given label. [B, C + 1] -> [B].

    Junk and an image that is like every class explain a label equally well. The bonus, in nats,
    settles that tie for junk.
    """
    return -jnp.log(joint[:, :-1].sum(axis=1) + jnp.exp(junk_bonus) * joint[:, -1])


def prior_loss(params: Params) -> Array:
    """Gaussian priors, in nats for the whole set. They matter when there are few images."""
    departures = [
        (params["log_scale"] - np.log(_SCALE)) / 2,
        params["class_bias"],
        params["care"] - _CARE,
        params["confusion"],
    ]
    return jnp.asarray(sum(jnp.sum(jnp.square(departure)) for departure in departures)) / 2


def posterior(joint: Array, labels: Array, off_topic: Array) -> Array:
    """P(true class | image, given label). [B, C + 1], [B], [B] -> [B, C + 1].

    In an off-topic look, nearly all belief in the given label passes to junk.
    """
    beliefs = joint / joint.sum(axis=1, keepdims=True)
    doubt = 0.98 * off_topic * at_label(beliefs, labels)
    return beliefs.at[jnp.arange(len(labels)), labels].add(-doubt).at[:, -1].add(doubt)
