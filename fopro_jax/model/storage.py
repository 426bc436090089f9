"""A model as a folder of Orbax checkpoints that can be moved. See docs/reference/formats.md."""

from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from flax import traverse_util

from fopro_jax.errors import FoproError
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.formats.files import FORMAT_VERSION, check_format, read_json, staged
from fopro_jax.formats.paths import check_utf8
from fopro_jax.formats.replacing_runs import locate, remove
from fopro_jax.formats.trees import explaining_writes, load_tree, save_tree
from fopro_jax.model import migrations
from fopro_jax.model.model import Model
from fopro_jax.recipe.classifier import Statistics, to_head
from fopro_jax.recipe.head import Head

_ENCODER = "encoders/{}"  # Orbax refuses a checkpoint that lies directly in another.
_TREES = ("head", "statistics", "fixed")
_SETTINGS = (
    *("name", "fingerprint", "image_size", "crop_fraction", "crops_wide", "views", "precision"),
    "max_width",
)


def save_model(model: Model, run: Path) -> None:
    # Orbax refuses an array with no elements, such as the photos of a run that had none.
    trees = {name: _flattened(getattr(model, name)) for name in _TREES}
    arrays = {
        name: {k: x for k, x in tree.items() if x.size} for name, tree in trees.items() if tree
    }
    metadata = {
        "format_version": FORMAT_VERSION,
        "class_names": model.class_names,
        "members": model.members,
        "text_weights": model.text_weights,
        "aliases": list(model.aliases.items()),
        "encoders": [{key: getattr(one, key) for key in _SETTINGS} for one in model.encoders],
        "empty": {
            name: {key: [x.shape, x.dtype.name] for key, x in tree.items() if not x.size}
            for name, tree in trees.items()
        },
    }
    with explaining_writes(run / "model"), staged(run / "model") as folder:
        save_tree(folder, arrays, metadata)
        for place, encoder in enumerate(model.encoders):
            save_tree(folder / _ENCODER.format(place), encoder.variables, {})
        remove([run / "model"])


def load_model(run: Path) -> Model:
    path = locate(check_utf8(run), "model").resolve()
    if not path.is_dir():
        raise FoproError(_why_no_model(run))
    arrays, metadata = load_tree(path)
    check_format(version := metadata.get("format_version", 0), run)
    if version == 1:  # It had one encoder, whose settings stood beside the model's.
        encoders = [metadata | {"name": metadata["encoder_name"], "crops_wide": True}]
        variables = [arrays["encoder"]]
    else:
        encoders = metadata["encoders"]
        variables = [load_tree(path / _ENCODER.format(k))[0] for k in range(len(encoders))]
    if version >= 4:
        trees = {name: _nested(arrays.get(name, {}), metadata["empty"][name]) for name in _TREES}
        head, fixed = _typed(Head, trees["head"]), trees["fixed"]
        statistics = _typed(Statistics, trees["statistics"])
    else:
        fixed = {name: arrays[name] for name in ("head", "readout", "atlas") if name in arrays}
        if "head" in fixed:
            fixed["head"] = _nested(fixed["head"], metadata["empty"])
        statistics, max_width = migrations.from_fixed(fixed)
        head, encoders = to_head(statistics), [one | {"max_width": max_width} for one in encoders]
    return Model(
        class_names=tuple(metadata["class_names"]),
        encoders=tuple(map(_frozen_encoder, encoders, variables)),
        head=head,
        statistics=statistics,
        fixed=fixed,
        members=tuple(metadata.get("members", ())),
        text_weights=metadata.get("text_weights", ""),
        aliases=dict(metadata.get("aliases", ())),
    )


def _frozen_encoder(stored: dict[str, Any], variables: dict[str, Any]) -> FrozenEncoder:
    settings = {key: stored[key] for key in _SETTINGS}
    settings["views"] = tuple(settings["views"])
    return FrozenEncoder(**settings, variables={"batch_stats": {}} | variables)


def _why_no_model(run: Path) -> str:
    record = locate(run, "config.json")
    if not record.is_file():
        return f"{run} is not a run folder. Give the --workdir of a `fopro train`."
    if read_json(record).get("job") == "clean":
        return f"{run} was only cleaned. Run `fopro train` with this --workdir to get a model."
    return f"{run} has not finished training. Run its `fopro train` command again."


def _flattened(value: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays in named tuples and dicts, by dotted name."""
    fields = value._asdict() if hasattr(value, "_asdict") else value
    if not isinstance(fields, dict):
        return {} if value is None else {prefix[:-1]: np.asarray(value)}
    parts = (_flattened(field, f"{prefix}{name}.") for name, field in fields.items())
    return {key: array for part in parts for key, array in part.items()}


def _nested(arrays: dict[str, np.ndarray], empty: dict[str, Any]) -> dict[str, Any]:
    blanks = {key: np.zeros(*like) for key, like in empty.items()}
    return traverse_util.unflatten_dict(arrays | blanks, sep=".")


def _typed(hint: Any, value: Any) -> Any:
    """Dicts become the named tuples, and numbers the types, that the hints call for."""
    if not isinstance(value, dict):
        return np.asarray(value) if hint is np.ndarray else hint(value)
    hints = get_type_hints(hint)
    return hint(**{name: _typed(hints[name], field) for name, field in value.items()})
