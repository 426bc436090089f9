"""What a training step takes and returns."""

from typing import Any

import optax
from flax import struct
from jax import Array

Params = dict[str, Any]
Metrics = dict[str, Array]


class Batch(struct.PyTreeNode):
    """One device's part of a global batch. Every field has a row per image.

    Attributes:
        weak: uint8 images, or what the encoder's frozen blocks made of them.
        strong: A second view of the same kind, if the stage asks for one.
        rows: Where each image stands in the roster.
        labels: The given labels.
        trusted: The shots.
        verified: Labels that are not to be corrected.
        valid: False for padding and for unreadable images, which must change nothing.
    """

    weak: Array
    strong: Array | None
    rows: Array
    labels: Array
    trusted: Array
    verified: Array
    valid: Array


class TrainState(struct.PyTreeNode):
    """Everything that training changes. It is the same on every device.

    Attributes:
        step: Steps taken, over all stages.
        params: Weights by part: `encoder` (its trained blocks), `classifier`, and a method's own.
        batch_stats: The batch-norm statistics of each encoder in `params`, under the same name.
        opt_state: For the parts that the current stage trains.
        memory: What a method keeps without gradients. FoPro's is the momentum encoder, the
            queue, the prototypes and their temperatures.
    """

    step: Array
    params: Params
    batch_stats: Params
    opt_state: optax.OptState
    memory: Any
