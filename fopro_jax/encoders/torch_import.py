"""Turns a PyTorch state dict into an encoder's variables, or says what does not fit."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from fopro_jax.encoders.base import Encoder, Variables, block_name
from fopro_jax.encoders.shapes import shapes_of
from fopro_jax.errors import FoproError, first_few

_TORCH_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_KERNEL_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}  # OI to IO, and OIHW to HWIO.
_UNUSED_LEAVES = ("num_batches_tracked", "mask_token")
_MOMENTUM_COPY = re.compile(r"(\b|_)(encoder_k|ema)(\b|_)")


class Slot(NamedTuple):
    """A place in the variables, the PyTorch shape that fills it, and the transposition between."""

    path: tuple[str, ...]
    torch_shape: tuple[int, ...]
    axes: tuple[int, ...]


def torch_slots(encoder: Encoder, size: int) -> dict[str, Slot]:
    """Every PyTorch key that the encoder needs."""
    blocks = {block_name(index): block for index, block in enumerate(encoder.blocks())}
    slots = {}
    for path, shape in shapes_of(encoder, size, None).variables.items():
        _, name, layer, leaf = path
        block = blocks[name]
        torch_layer = block.torch_prefix + block.torch_names.get(layer, layer)
        axes = _KERNEL_AXES[len(shape)] if leaf == "kernel" else tuple(range(len(shape)))
        torch_shape = tuple(shape[axis] for axis in np.argsort(axes))
        slots[f"{torch_layer}.{_TORCH_LEAVES.get(leaf, leaf)}"] = Slot(path, torch_shape, axes)
    return slots


def find_prefix(keys: Collection[str], wanted: Collection[str], source: str) -> str:
    """The prefix, such as `state_dict.module.`, under which most of the wanted keys are found."""
    found: Counter[str] = Counter()
    for key in keys:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        found.update(key[:start] for start in starts if key[start:] in wanted)
    most = max(found.values(), default=0)
    best = [prefix for prefix, count in found.items() if count == most] or [""]
    best = [prefix for prefix in best if not _MOMENTUM_COPY.search(prefix)] or best
    if len(best) > 1 and most == len(wanted):
        raise FoproError(
            f"{source} holds several encoders, under {first_few(best, 3)}. "
            "Save the one you want in a file of its own."
        )
    return best[0]


def fill_slots(
    slots: Mapping[str, Slot], state: Mapping[str, Any], prefix: str, name: str, source: str
) -> Variables:
    """The float32 variables of encoder `name`, from the keys of `state` under `prefix`."""
    advice = "Check that the encoder's name matches these weights."
    if missing := [prefix + key for key in slots if prefix + key not in state]:
        raise FoproError(
            f"{source} lacks {len(missing)} of the {len(slots)} arrays of {name}: "
            f"{first_few(missing, 3)}. {advice}"
        )
    flat = {}
    for key, slot in slots.items():
        array = np.asarray(state[prefix + key], np.float32)
        if array.shape != slot.torch_shape:
            raise FoproError(
                f"In {source}, {prefix + key} has shape {list(array.shape)}, "
                f"but {name} needs {list(slot.torch_shape)}. {advice}"
            )
        if not np.isfinite(array).all():
            raise FoproError(
                f"In {source}, {prefix + key} holds NaN or infinity. Use an earlier checkpoint."
            )
        flat[slot.path] = array.transpose(slot.axes)

    # Heads are ignored, but a surplus inside the trunk means another network: ResNet-34 has
    # every key of ResNet-18.
    trunk = tuple({f"{prefix}{key.partition('.')[0]}." for key in slots})
    inside = [key for key in state if key.startswith(trunk) and not key.endswith(_UNUSED_LEAVES)]
    if surplus := [key for key in inside if key.removeprefix(prefix) not in slots]:
        raise FoproError(
            f"{source} has layers that {name} does not: {first_few(surplus, 3)}. {advice}"
        )
    return jax.device_put({"batch_stats": {}} | traverse_util.unflatten_dict(flat))
