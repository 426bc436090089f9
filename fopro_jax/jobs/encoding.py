"""The encoders that a config names, and what they make of a run's images."""

import dataclasses
import itertools
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Role
from fopro_jax.encoders.registry import (
    encoder_spec,
    load_variables,
    nearest_image_size,
    weights_fingerprint,
)
from fopro_jax.errors import FoproError
from fopro_jax.features.frozen import FrozenEncoder, encode_photos, join_features
from fopro_jax.features.products import Product
from fopro_jax.formats.disk_rows import DiskRows, save_archive
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.plan import Plan
from fopro_jax.jobs.warm_start import WarmStart
from fopro_jax.recipe.rows import Encoded
from fopro_jax.training import hosts

FILE, STUDENT_FILE = "features.npz", "student.npz"
_BLOCK = 64
_TITLES = "web files", "trusted photos", "unlabelled photos"


def load_encoder(
    config: ConfigDict, name: str, weights: str, warm: WarmStart | None = None
) -> FrozenEncoder:
    """The config's `encoder` takes its views, and any warm start. Others keep to their rows."""
    is_main = (name, weights) == (config.encoder.name, config.encoder.weights)
    size, warm = nearest_image_size(name, config.image_size), warm if is_main else None
    return FrozenEncoder(
        name=name,
        variables=warm.encoder
        if warm
        else load_variables(name, weights, image_size=size, seed=config.seed),
        fingerprint=warm.fingerprint() if warm else weights_fingerprint(name, weights, config.seed),
        image_size=size,
        crop_fraction=config.views.crop_fraction if is_main else 1.0,
        crops_wide=True,
        views=config.views.test if is_main else encoder_spec(name).views,
        precision=config.precision,
    )


def encode_sets(
    plan: Plan, encoders: Sequence[FrozenEncoder], sets: Sets, also: Sequence[Product] = ()
) -> Encoded:
    """What the encoders make of the images. No class has a name yet. `also` is as in `sweep`."""
    readable = [np.zeros(0, bool)]

    def chunks() -> Iterator[np.ndarray]:
        for role, images in sets.by_role.items():
            own = [_for_role(plan, encoder, role) for encoder in encoders]
            for chunk in encode_images(own, images, f"Encoding {_TITLES[role]}", also):
                readable.append(chunk[:, -1] > 0)
                yield chunk[:, :-1]

    widths = [one.width for one in encoders]
    features = DiskRows.collect(chunks(), sum(widths), np.float16)
    return Encoded(
        features=features,
        widths=np.array(widths),
        readable=np.concatenate(readable),
        names=np.zeros((len(sets.class_names), sum(widths)), np.float32),
        unwanted=np.zeros((0, sum(widths)), np.float32),
        blanks=encode_blanks(encoders),
    )


def encode_blanks(encoders: Sequence[FrozenEncoder]) -> np.ndarray:
    """[3, D]: a black, a grey and a white frame. As files, their features are cached."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{colour}.png") for colour in ("black", "grey", "white")]
        for file in files:
            Image.new("RGB", (64, 64), file.stem).save(file)
        encoded: Any = list(encode_photos(encoders, files, ""))
    return join_features(encoders, list(map(np.stack, zip(*encoded, strict=True))))


def encode_tests(encoders: Sequence[FrozenEncoder], images: ImageSet) -> tuple[np.ndarray, ...]:
    """float16[N, D], and bool[N]: which were readable."""
    rows = np.vstack(list(encode_images(encoders, images, "Encoding test photos", ())))
    return rows[:, :-1], rows[:, -1] > 0


def save_encoded(encoded: Encoded, run: Path, name: str = FILE) -> None:
    save_archive(run / name, encoded._asdict())


def load_encoded(run: Path, name: str = FILE) -> Encoded | None:
    """It leaves no file of the run open, which on Windows could then not be replaced."""
    if not (path := locate(run, name)).exists():
        return None
    try:
        with np.load(path) as arrays:
            rest = {name: arrays[name][()] for name in Encoded._fields[1:] if name in arrays}
        return Encoded(features=DiskRows.from_archive(path, "features"), **rest)
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise FoproError(f"{path} is damaged. Run again with --overwrite.") from error


def _for_role(plan: Plan, encoder: FrozenEncoder, role: Role) -> FrozenEncoder:
    """The config's `encoder` sees real photos in `views.shots`. A web file gets the first view."""
    config = plan.config
    if not (encoder.fingerprint or plan.is_paper):  # An adapted one sees all images alike.
        return encoder
    views = config.views.shots if encoder.name == config.encoder.name else encoder.views
    if role != Role.WEB:
        return dataclasses.replace(encoder, views=views)
    is_quick = config.views.quick and not plan.is_paper
    return dataclasses.replace(encoder, views=views[:1], is_quick=is_quick)


def encode_images(
    encoders: Sequence[FrozenEncoder], images: ImageSet, title: str, also: Sequence[Product]
) -> Iterator[np.ndarray]:
    """Each host encodes its share of the images, and gets everyone's features, in order.

    One more channel says whether the image could be read.
    """
    width = sum(encoder.width for encoder in encoders) + 1
    own = encode_photos(encoders, hosts.own_images(images), title, also=also)

    def marked() -> Iterator[np.ndarray]:
        while block := list(itertools.islice(own, _BLOCK)):
            rows = np.zeros((len(block), width), np.float16)
            rows[:, -1] = is_read = [isinstance(outputs, list) for outputs in block]
            if parts := list(zip(*itertools.compress(block, is_read), strict=True)):
                rows[is_read, :-1] = join_features(encoders, list(map(np.stack, parts)))
            yield from rows

    return hosts.exchange_rows(marked(), len(images), (width,), np.float16)
