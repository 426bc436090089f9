"""Readers of the formats in which few-shot papers release features.

Each returns `features` [N, d], `labels` [N] and `class_names` [C]. None has splits.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.errors import FoproError
from fopro_jax.formats import pickles

Arrays = dict[str, np.ndarray]


def as_text(values: Any) -> tuple[str, ...]:
    return tuple(
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values
    )


def read_pickle(path: Path) -> Arrays:
    """A dict from class id to vectors, as S2M2 and LRDC release."""
    return _from_classes(path, pickles.load_pickle(path))


def read_torch(path: Path) -> Arrays:
    """A tensor [classes, images, d], as EASY releases, or a dict from class id to vectors."""
    return _from_classes(path, pickles.load_torch(path))


def read_hdf5(path: Path) -> Arrays:
    """`all_feats` and `all_labels`, whose rows past `count` are padding."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            count = int(np.ravel(file["count"])[0]) if "count" in file else None
            features, ids = file["all_feats"][:count], file["all_labels"][:count]
    except Exception as error:  # h5py raises many kinds.
        raise FoproError(
            f"{path} is not an HDF5 file with all_feats and all_labels ({error}). Save it again."
        ) from error
    return _from_rows(features, ids)


def read_parquet(path: Path) -> Arrays:
    """The columns `embedding` and `class_name`, as easyfsl writes."""
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path, columns=["embedding", "class_name"])
        features, ids = np.stack(table["embedding"].to_numpy()), table["class_name"].to_pylist()
    except Exception as error:  # So does Arrow.
        raise FoproError(
            f"{path} is not a Parquet file with a class_name column and an embedding column of "
            f"equal lengths ({''.join(str(error).splitlines()[:1])}). Save it again."
        ) from error
    if None in ids:
        raise FoproError(f"{path} has rows with no class_name. Fill them in or remove them.")
    return _from_rows(features, np.array(ids))


def _from_rows(features: np.ndarray, ids: np.ndarray) -> Arrays:
    if ids.dtype.kind == "f" and (ids == ids.round()).all():  # h5py's default type is float.
        ids = ids.astype(np.int64)
    class_names, labels = np.unique(ids.ravel(), return_inverse=True)
    return {"features": features, "labels": labels, "class_names": class_names}


def _from_classes(path: Path, content: Any) -> Arrays:
    if isinstance(content, np.ndarray) and content.ndim == 3:
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or not content:
        raise FoproError(
            f"{path} holds neither a dict from class to vectors nor an array [classes, images, d]. "
            "Save the features as one of these."
        )
    names, blocks = as_text(content), []
    for name, vectors in zip(names, content.values(), strict=True):
        try:
            blocks.append(np.asarray(vectors, np.float32))
        except (ValueError, TypeError):
            blocks.append(np.empty(0, np.float32))
        if blocks[-1].ndim != 2:
            raise FoproError(
                f"{path}: class {name!r} is not a list of vectors of one length. Save it again."
            )
        if blocks[-1].shape[1] != blocks[0].shape[1]:
            raise FoproError(
                f"{path}: class {name!r} has {blocks[-1].shape[1]} dimensions, but class "
                f"{names[0]!r} has {blocks[0].shape[1]}. Extract all with the same encoder."
            )
    labels = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    return {"features": np.concatenate(blocks), "labels": labels, "class_names": np.array(names)}


READERS: dict[str, Callable[[Path], Arrays]] = {
    **dict.fromkeys((".plk", ".pkl", ".pickle"), read_pickle),
    **dict.fromkeys((".pt", ".pth"), read_torch),
    **dict.fromkeys((".hdf5", ".h5"), read_hdf5),
    ".parquet": read_parquet,
}
