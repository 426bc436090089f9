"""Turns a PyTorch checkpoint of FoPro or MoPro into a run folder."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.config import load_config
from fopro_jax.data.sources import Source, open_source
from fopro_jax.encoders.registry import from_torch
from fopro_jax.encoders.torch_import import Slot, fill_slots
from fopro_jax.encoders.weights import read_state_dict
from fopro_jax.errors import FoproError
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.formats.files import write_json
from fopro_jax.formats.replacing_runs import remove
from fopro_jax.jobs import run_folder
from fopro_jax.jobs.inputs import check_outside
from fopro_jax.jobs.plan import create_backbone
from fopro_jax.jobs.settings import complete
from fopro_jax.model.migrations import from_class_vectors
from fopro_jax.model.model import Model
from fopro_jax.model.storage import save_model
from fopro_jax.recipe.classifier import to_head
from fopro_jax.training.checkpoints import Checkpoints
from fopro_jax.training.devices import on_host
from fopro_jax.webly.state import Params, TrainState

State = Mapping[str, np.ndarray]


class Layout(NamedTuple):
    """The method that a file comes from, the prefix of its trunk, and its classifier's name."""

    method: str
    trunk: str
    classifier: str


FOPRO = Layout("fopro_paper", "encoder_q.", "classifier.fc")
MOPRO = Layout("mopro", "encoder_q.", "encoder_q.classifier")
RETRAINED = Layout("vanilla", "", "fc")  # What both projects' classifier_retrain.py saves.


def import_torch(
    checkpoint: str | Path,
    workdir: str | Path,
    *,
    classes: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes a run that evaluates, predicts and warm-starts, and returns its metrics.json.

    Args:
        classes: Labelled images whose classes, in their order, name the classifier's outputs.
            By default the outputs are named by their numbers, as in the authors' lists.
        overrides: Changes to the preset that matches the checkpoint's encoder, by dotted key.
    """
    path, run = Path(checkpoint).expanduser(), Path(workdir).expanduser()
    check_outside(run, classes)
    state = {
        key.removeprefix("state_dict.").removeprefix("module."): array
        for key, array in read_state_dict(path).items()
    }
    layout = _find_layout(state, path)
    is_bcnn = any(key.startswith(f"{layout.trunk}features.") for key in state)
    settings = {"encoder.weights": str(path), **(overrides or {}), "method": layout.method}
    config = complete(load_config("web_bird" if is_bcnn else "webvision1k", settings))
    encoder = from_torch(config.encoder.name, state, layout.trunk)
    heads = _read_heads(state, layout, config, path)
    frozen = FrozenEncoder(
        name=config.encoder.name,
        variables=on_host(encoder),
        image_size=config.image_size,
        crop_fraction=config.views.crop_fraction,
        crops_wide=True,
        views=config.views.test,
        precision=config.precision,
    )
    names = _class_names(classes, heads["classifier"]["kernel"].shape[1])
    statistics = from_class_vectors(heads["classifier"]["kernel"].T, frozen.max_width)
    model = Model(
        class_names=names,
        encoders=(frozen,),
        head=to_head(statistics),
        statistics=statistics,
        fixed={"readout": heads["classifier"]},
    )
    metrics = {
        "method": layout.method,
        "encoder": config.encoder.name,
        "classes": len(model.class_names),
        "imported_from": str(path),
    }
    if (run / "config.json").exists() and not overwrite:
        raise FoproError(f"{run} holds a run. Choose another --workdir, or pass --overwrite.")
    with run_folder.claim(run, config.to_dict(), overwrite) as claim:
        folder = claim.folder or run
        remove([folder / "checkpoints"])  # What an import that was cut short has left.
        with contextlib.closing(Checkpoints(folder / "checkpoints")) as checkpoints:
            step: Any = np.zeros((), np.int32)
            checkpoints.save(TrainState(step, heads, {}, (), {}), [])
        save_model(model, folder)
        write_json(folder / "metrics.json", metrics)
    return metrics


def _find_layout(state: State, path: Path) -> Layout:
    for layout in (FOPRO, MOPRO, RETRAINED):
        if f"{layout.classifier}.weight" in state:
            return layout
    raise FoproError(
        f"{path} has no classifier: it lacks FoPro's '{FOPRO.classifier}.weight', MoPro's "
        f"'{MOPRO.classifier}.weight' and a retrained model's '{RETRAINED.classifier}.weight'. "
        "To start from an encoder alone, pass it to `fopro train` as --config.encoder.weights."
    )


def _read_heads(state: State, layout: Layout, config: ConfigDict, path: Path) -> Params:
    """The heads, as the parts of `state.params` of the layout's method."""
    width, classes = create_backbone(config).width, state[f"{layout.classifier}.weight"].shape[:1]
    hidden, embedding = config.fopro.hidden_width, config.fopro.embedding_width
    slots: dict[str, Slot] = {}

    def linear(key: str, place: tuple[str, ...], shape: tuple[int, ...], bias: bool) -> None:
        slots[f"{key}.weight"] = Slot((*place, "kernel"), shape, (1, 0))
        if bias:
            slots[f"{key}.bias"] = Slot((*place, "bias"), shape[:1], (0,))

    def perceptron(keys: tuple[str, str], part: str, inputs: int, outputs: int) -> None:
        shapes = [(hidden, inputs), (outputs, hidden)] if hidden else [(outputs, inputs)]
        for index, shape in enumerate(shapes):
            linear(keys[index], (part, f"Dense_{index}"), shape, bias=True)

    has_bias = layout == MOPRO or f"{layout.classifier}.bias" in state
    linear(layout.classifier, ("classifier",), (*classes, width), has_bias)
    if layout == MOPRO:
        perceptron(("encoder_q.fc1", "encoder_q.fc2"), "projector", width, embedding)
    if layout == FOPRO:
        perceptron(("projection.0", "projection.2"), "projector", width, embedding)
        perceptron(("projection_back.0", "projection_back.2"), "reconstructor", embedding, width)
        linear("classifier_projection.fc", ("auxiliary",), (*classes, embedding), bias=False)
        linear("relation.fc1", ("relation", "pairs"), (embedding, 2 * embedding), bias=False)
        linear("relation.fc2", ("relation", "output"), (1, embedding), bias=False)

    prefix = MOPRO.trunk if layout == MOPRO else ""
    slots = {key.removeprefix(prefix): slot for key, slot in slots.items()}
    heads = on_host(
        fill_slots(slots, state, prefix, f"the heads on {config.encoder.name}", str(path))
    )
    del heads["batch_stats"]
    if relation := heads.get("relation"):
        own, prototype = np.split(relation["pairs"]["kernel"], 2)
        output = relation["output"]["kernel"][:, 0]
        heads["relation"] = {"embedding": own, "prototype": prototype, "output": output}
    return heads


def _class_names(classes: Source | None, count: int) -> tuple[str, ...]:
    if classes is None:
        return tuple(map(str, range(count)))
    images = open_source(classes)
    if len(images.class_names) != count:
        raise FoproError(
            f"The checkpoint has {count} classes and {images.origin} has "
            f"{len(images.class_names)}. Give --classes the set that it was trained or tested on."
        )
    return images.class_names
