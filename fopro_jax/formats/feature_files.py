"""Feature files: ours (.npz), and the formats in which few-shot papers release theirs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.errors import FoproError
from fopro_jax.formats import released_features
from fopro_jax.formats.files import staged
from fopro_jax.formats.paths import check_readable

FORMAT_VERSION = 2  # Version 1 has no name_encoder.
SPLITS = ("train", "val", "test")

_REQUIRED = ("features", "labels", "class_names")
_OPTIONAL = ("class_splits", "name_embeddings", "name_encoder")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FeatureSet:
    """Feature vectors of N images in C classes.

    Attributes:
        features: float32 [N, d].
        labels: int32 [N], indices into class_names.
        class_names: [C].
        class_splits: [C], of which `train` marks the base classes. None if the file has no splits.
        name_embeddings: float32 [C, e], or None.
        name_encoder: What made name_embeddings, or None if that is not recorded.
        origin: The file, for messages.
    """

    features: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    class_splits: tuple[str, ...] | None = None
    name_embeddings: np.ndarray | None = None
    name_encoder: str | None = None
    origin: str = "the features"

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.class_names))

    def split(self, name: str) -> "FeatureSet":
        """The classes of one split, numbered afresh. Without splits, all classes."""
        if self.class_splits is None:
            return self
        chosen = np.array(self.class_splits) == name
        rows = chosen[self.labels]
        return dataclasses.replace(
            self,
            features=self.features[rows],
            labels=(np.cumsum(chosen, dtype=np.int32) - 1)[self.labels[rows]],
            class_names=tuple(self.class_names[index] for index in np.flatnonzero(chosen)),
            class_splits=(name,) * int(chosen.sum()),
            name_embeddings=None if self.name_embeddings is None else self.name_embeddings[chosen],
        )


def save_features(path: str | Path, features: FeatureSet) -> None:
    """Writes an .npz file, which appears whole or not at all."""
    arrays: dict[str, Any] = {
        field: np.asarray(value)
        for field in _REQUIRED + _OPTIONAL
        if (value := getattr(features, field)) is not None
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with staged(Path(path)) as partial, partial.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def load_features(path: str | Path) -> FeatureSet:
    """Reads and checks a feature file. No format can run code."""
    path = Path(path).expanduser()
    check_readable(path)
    readers = {".npz": _read_npz, **released_features.READERS}
    if path.suffix.lower() not in readers:
        raise FoproError(
            f"{path} is not a feature file. Make one with `fopro extract`, or give a file that "
            f"ends in one of: {', '.join(readers)}."
        )
    return _checked(str(path), **readers[path.suffix.lower()](path))


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    wanted = (*_REQUIRED, *_OPTIONAL, "format_version")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {key: archive[key] for key in wanted if key in archive}
            found = ", ".join(archive)
    except Exception as error:  # A damaged zip raises many kinds.
        raise FoproError(
            f"{path} is not an .npz file of plain arrays ({error}). Save it again with "
            "numpy.savez, with names as strings (dtype=str), not objects."
        ) from error
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise FoproError(
            f"{path} lacks {', '.join(missing)}; it holds {found}. A feature file has features "
            "[N, d], labels [N], class_names [C] and class_splits [C]."
        )
    if np.asarray(arrays.pop("format_version", 1)).tolist() not in range(1, FORMAT_VERSION + 1):
        raise FoproError(f"{path} is from another version of fopro_jax. Extract it again.")
    return arrays


def _checked(
    origin: str,
    features: np.ndarray,
    labels: np.ndarray,
    class_names: np.ndarray,
    class_splits: np.ndarray | None = None,
    name_embeddings: np.ndarray | None = None,
    name_encoder: np.ndarray | None = None,
) -> FeatureSet:
    def require(holds: Any, key: str, array: np.ndarray, expected: str) -> None:
        if not holds:
            raise FoproError(
                f"{origin}: {key} is {array.dtype} of shape {list(array.shape)}, but must be "
                f"{expected}. Save the file again."
            )

    def is_matrix(array: np.ndarray) -> bool:
        return array.ndim == 2 and array.size > 0 and np.can_cast(array.dtype, np.float64)

    require(is_matrix(features), "features", features, "numbers of shape [images, d]")
    require(class_names.ndim == 1, "class_names", class_names, "one name per class")
    images, classes = len(features), len(class_names)
    valid = labels.shape == (images,) and labels.dtype.kind in "iuf"
    valid = valid and bool(np.isin(labels, np.arange(classes)).all())
    require(valid, "labels", labels, f"{images} whole numbers from 0 to {classes - 1}")
    names, labels = released_features.as_text(class_names), labels.astype(np.int32)

    def finite(key: str, array: np.ndarray, owners: np.ndarray) -> np.ndarray:
        array = array.astype(np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(array).all(1))):
            raise FoproError(
                f"{origin}: {key} has NaN or infinite values in {len(bad)} of its rows, first in "
                f"row {bad[0]}, of class {names[owners[bad[0]]]!r}. Compute them again."
            )
        return array

    splits = None
    if class_splits is not None:
        require(class_splits.shape == (classes,), "class_splits", class_splits, f"{classes} names")
        splits = released_features.as_text(class_splits)
    if name_embeddings is not None:
        valid = is_matrix(name_embeddings) and len(name_embeddings) == classes
        require(valid, "name_embeddings", name_embeddings, f"numbers of shape [{classes}, e]")
        name_embeddings = finite("name_embeddings", name_embeddings, np.arange(classes))
    encoder = None
    if name_encoder is not None:
        require(name_encoder.size == 1, "name_encoder", name_encoder, "one name")
        (encoder,) = released_features.as_text(name_encoder.ravel())
    return FeatureSet(
        features=finite("features", features, labels),
        labels=labels,
        class_names=names,
        class_splits=splits,
        name_embeddings=name_embeddings,
        name_encoder=encoder,
        origin=origin,
    )
