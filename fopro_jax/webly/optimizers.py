"""Optimisers and schedules from a config's `optimizer` section."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from fopro_jax.webly.state import Params

OPTIMIZERS = {"adam": optax.scale_by_adam(), "sgd": optax.trace(decay=0.9)}


def rate_schedule(settings: ConfigDict, epoch_steps: int, total_steps: int) -> optax.Schedule:
    """A linear warm-up, then a cosine to 0, or tenfold drops if `drop_epochs` lists any."""
    peak, warmup = settings.learning_rate, round(settings.warmup_epochs * epoch_steps)
    if settings.drop_epochs:
        drops = {round(epoch * epoch_steps) - warmup: 0.1 for epoch in settings.drop_epochs}
        decay = optax.piecewise_constant_schedule(peak, drops)
    else:
        decay = optax.cosine_decay_schedule(peak, max(1, total_steps - warmup))
    return optax.join_schedules([lambda step: peak * (step + 1) / max(warmup, 1), decay], [warmup])


def create_optimizer(
    settings: ConfigDict, epoch_steps: int, total_steps: int, first_step: int = 0
) -> optax.GradientTransformation:
    """Adam or SGD with L2 decay, which joins a schedule of `total_steps` at `first_step`.

    Parts whose name ends in `encoder` have their own rate, which falls by `layer_decay` with each
    block from the last.
    """
    schedule = rate_schedule(settings, epoch_steps, total_steps)
    thaw = round(settings.frozen_epochs * epoch_steps)

    def head_rate(count: Array) -> Array:
        return jnp.asarray(schedule(first_step + count))

    def encoder_rate(count: Array) -> Array:
        return head_rate(count) * settings.encoder_rate_scale * (first_step + count >= thaw)

    def kinds(params: Params) -> dict[str, str]:
        return {name: "encoder" if name.endswith("encoder") else "head" for name in params}

    rates = {"encoder": encoder_rate, "head": head_rate}
    # The optional steps are left out and not made idle, so that stored states keep their places.
    return optax.chain(
        *[optax.clip_by_global_norm(settings.clip_norm)] * bool(settings.clip_norm),
        optax.add_decayed_weights(settings.weight_decay),
        OPTIMIZERS[settings.name],
        optax.partition({kind: optax.scale_by_learning_rate(rates[kind]) for kind in rates}, kinds),
        *[scale_by_depth(settings.layer_decay)] * (settings.layer_decay != 1),
    )


def scale_by_depth(decay: float) -> optax.GradientTransformation:
    """Multiplies an encoder block's updates by `decay` for each block that follows it."""

    def by_block(blocks: Params) -> Params:
        return {
            name: optax.tree.scale(decay**following, blocks[name])
            for following, name in enumerate(sorted(blocks, reverse=True))
        }

    def scale(updates: Any, _: Any) -> Params:
        return {name: by_block(x) if name.endswith("encoder") else x for name, x in updates.items()}

    return optax.stateless(scale)
