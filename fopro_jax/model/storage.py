"""A model as a folder of Orbax checkpoints that can be moved. docs/formats.md describes it."""

import dataclasses
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from flax import traverse_util

from fopro_jax.cache import ENCODING, code_digest
from fopro_jax.errors import FoproError
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.features.weights import Weights
from fopro_jax.formats.files import FORMAT_VERSION, check_format, read_json
from fopro_jax.formats.paths import check_utf8
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.formats.sealed_folders import seal, take_over
from fopro_jax.formats.trees import load_tree, save_tree, staged_folder
from fopro_jax.model.atlas import Atlas
from fopro_jax.model.linear_head import LinearHead
from fopro_jax.model.model import Model
from fopro_jax.recipe.head import Head

_ENCODER = "encoders/{}"  # Orbax refuses a checkpoint that lies directly in another.


def save_model(model: Model, run: Path, replaced: Path | None = None) -> None:
    """Frozen weights are taken over from the run that this one is to replace, if it has them."""
    encoders = [
        {field.name: getattr(one, field.name) for field in dataclasses.fields(one)}
        for one in model.encoders
    ]
    for one in encoders:
        one["fingerprint"] = one.pop("weights").fingerprint
    arrays: dict[str, Any] = {}
    metadata = {
        "format_version": FORMAT_VERSION,
        "class_names": model.class_names,
        "members": model.members,
        "text_weights": model.text_weights,
        "encoders": encoders,
    }
    if isinstance(model.head, Head):
        leaves = traverse_util.flatten_dict(_as_dict(model.head), sep=".")
        # Orbax refuses an array with no elements, such as the photos of a run that had none.
        arrays["head"] = {key: leaf for key, leaf in leaves.items() if leaf.size}
        metadata["empty"] = {
            key: [x.shape, x.dtype.name] for key, x in leaves.items() if not x.size
        }
    else:
        arrays["readout"] = model.head.readout
        if model.head.atlas:
            arrays["atlas"] = model.head.atlas._asdict()
    with staged_folder(run / "model") as folder:
        save_tree(folder, arrays, metadata)
        for place, encoder in enumerate(model.encoders):
            name = _ENCODER.format(place)
            _save_weights(encoder.weights, folder / name, replaced and replaced / "model" / name)


def _save_weights(weights: Weights, path: Path, earlier: Path | None) -> None:
    name = f"{weights.fingerprint} {FORMAT_VERSION} {code_digest(*ENCODING)}"
    if weights.fingerprint and earlier and take_over(earlier, path, name):
        return
    save_tree(path, weights.variables, {})
    if weights.fingerprint:  # Without one they have trained, and no other run has them.
        seal(path, name)


def load_model(run: Path) -> Model:
    path = locate(check_utf8(run), "model").resolve()
    if not path.is_dir():
        raise FoproError(_why_no_model(run))
    arrays, metadata = load_tree(path)
    check_format(metadata.get("format_version"), run)
    if metadata["format_version"] == 1:
        arrays, metadata = _from_format_1(arrays, metadata)
    if metadata["format_version"] < 3:  # The encoders were trees of the one checkpoint.
        trees = [arrays["encoders"][str(k)] for k in range(len(metadata["encoders"]))]
    else:
        trees = [load_tree(path / _ENCODER.format(k))[0] for k in range(len(metadata["encoders"]))]
    head: Head | LinearHead
    if "head" in arrays:
        leaves = arrays["head"] | {key: np.zeros(*like) for key, like in metadata["empty"].items()}
        head = _from_dict(Head, traverse_util.unflatten_dict(leaves, sep="."))
    else:
        head = LinearHead(
            arrays["readout"], Atlas(**arrays["atlas"]) if "atlas" in arrays else None
        )
    return Model(
        class_names=tuple(metadata["class_names"]),
        encoders=tuple(map(_frozen_encoder, metadata["encoders"], trees)),
        head=head,
        members=tuple(metadata["members"]),
        text_weights=metadata["text_weights"],
    )


def _frozen_encoder(stored: dict[str, Any], variables: dict[str, Any]) -> FrozenEncoder:
    # Before format 3, Pillow resized every image.
    settings: dict[str, Any] = {"fast_resize": False, **stored, "views": tuple(stored["views"])}
    weights = Weights.of({"batch_stats": {}} | variables, settings.pop("fingerprint"))
    return FrozenEncoder(**settings, weights=weights)


def _from_format_1(
    arrays: dict[str, Any], metadata: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """It had one encoder, whose settings stood beside the model's."""
    keys = ("image_size", "crop_fraction", "views", "precision", "fingerprint")
    encoder = {key: metadata[key] for key in keys}
    encoder |= {"name": metadata["encoder_name"], "crops_wide": True}
    return (
        arrays | {"encoders": {"0": arrays["encoder"]}},
        metadata | {"encoders": [encoder], "members": (), "text_weights": ""},
    )


def _why_no_model(run: Path) -> str:
    record = locate(run, "config.json")
    if not record.is_file():
        return f"{run} is not a run folder. Give the --workdir of a `fopro train`."
    if read_json(record).get("job") == "clean":
        return f"{run} was only cleaned. Run `fopro train` with this --workdir to get a model."
    return f"{run} has not finished training. Run its `fopro train` command again."


def _as_dict(value: Any) -> Any:
    if isinstance(value, tuple):
        return {name: _as_dict(field) for name, field in value._asdict().items()}  # type: ignore[attr-defined]
    return np.asarray(value)


def _from_dict(kind: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return kind(
            **{name: _from_dict(hint, value[name]) for name, hint in get_type_hints(kind).items()}
        )
    return np.asarray(value) if kind is np.ndarray else kind(value)
