"""Opens whatever the user names as a set of images."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fopro_jax.data.folders import open_folder
from fopro_jax.data.image_set import ImageSet, group_by_key
from fopro_jax.data.images import has_image_header
from fopro_jax.data.lists import open_list
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.paths import existing_path

logger = logging.getLogger(__name__)

MAX_CLASSES = 100_000


def open_images(
    spec: str | Path, root: str | Path | None = None, class_names: Sequence[str] | None = None
) -> ImageSet:
    """Indexes a set of labelled images. Decodes none of them.

    Args:
        spec: A folder of class folders, a list file, a CSV of path and label, or
            `tfds:NAME[:SPLIT]`.
        root: Where a list's paths start (by default, its own folder), or TFDS's data folder.
        class_names: Another set's classes, to which a list's integer labels then refer.
            To match classes by name, call `with_classes` on the result.
    """
    if str(spec).startswith("tfds:"):
        from fopro_jax.data.tfds import open_tfds  # Importing TFDS takes seconds.

        images = open_tfds(str(spec), existing_path(root) if root else None)
    elif (path := existing_path(spec)).is_dir():
        images = open_folder(path)
    elif path.is_file() and (has_image_header(path) or path.suffix in (".zip", ".gz", ".tar")):
        raise FoproError(
            f"{spec} is one image or an archive. Pass a folder of class folders, or a list file."
        )
    else:
        images = open_list(path, existing_path(root) if root else path.parent, class_names)

    if len(images.class_names) > MAX_CLASSES:
        raise FoproError(
            f"{spec} has {len(images.class_names):,} classes; the limit is {MAX_CLASSES:,}. "
            "Check that its labels are classes, not the names of single images."
        )
    for names in group_by_key(images.class_names).values():
        if len(names) > 1:
            logger.warning("%s: %s count as separate classes.", spec, first_few(names))
    return images


class Located(NamedTuple):
    """A list file or TFDS set, and the folder where its images are."""

    spec: str | Path
    root: str | Path


Source = str | Path | Located | ImageSet


def open_source(source: Source, class_names: tuple[str, ...] | None = None) -> ImageSet:
    """Opens a folder, a list or a TFDS set, and labels it with `class_names` if given."""
    if isinstance(source, ImageSet):
        images = source
    else:
        spec, root = source if isinstance(source, Located) else (source, None)
        images = open_images(spec, root, class_names)
    return images if class_names is None else images.with_classes(class_names)
