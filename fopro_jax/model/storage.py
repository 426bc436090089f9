"""A model as one Orbax checkpoint that can be moved. docs/formats.md describes it."""

import dataclasses
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from flax import traverse_util

from fopro_jax.errors import FoproError
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.formats.files import FORMAT_VERSION, check_format, read_json
from fopro_jax.formats.paths import check_utf8
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.formats.trees import load_tree, save_tree
from fopro_jax.model.atlas import Atlas
from fopro_jax.model.linear_head import LinearHead
from fopro_jax.model.model import Model
from fopro_jax.recipe.head import Head


def save_model(model: Model, run: Path) -> None:
    encoders = [
        {field.name: getattr(one, field.name) for field in dataclasses.fields(one)}
        for one in model.encoders
    ]
    arrays = {"encoders": {str(k): one.pop("variables") for k, one in enumerate(encoders)}}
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
    save_tree(run / "model", arrays, metadata)


def load_model(run: Path) -> Model:
    path = locate(check_utf8(run), "model").resolve()
    if not path.is_dir():
        raise FoproError(_why_no_model(run))
    arrays, metadata = load_tree(path)
    check_format(metadata.get("format_version"), run)
    if metadata["format_version"] == 1:
        arrays, metadata = _from_format_1(arrays, metadata)
    head: Head | LinearHead
    if "head" in arrays:
        leaves = arrays["head"] | {key: np.zeros(*like) for key, like in metadata["empty"].items()}
        head = _from_dict(Head, traverse_util.unflatten_dict(leaves, sep="."))
    else:
        head = LinearHead(
            arrays["readout"], Atlas(**arrays["atlas"]) if "atlas" in arrays else None
        )
    encoders = (
        FrozenEncoder(
            **one | {"views": tuple(one["views"])},
            variables={"batch_stats": {}} | arrays["encoders"][str(k)],
        )
        for k, one in enumerate(metadata["encoders"])
    )
    return Model(
        class_names=tuple(metadata["class_names"]),
        encoders=tuple(encoders),
        head=head,
        members=tuple(metadata["members"]),
        text_weights=metadata["text_weights"],
    )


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
