"""Opens whatever the user names as a set of images."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fopro_jax.data.class_checks import check_labels
from fopro_jax.data.folders import open_as_one_class, open_class_or_classes, open_folder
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
    if _is_tfds(spec):
        from fopro_jax.data.tfds import open_tfds  # Importing TFDS takes seconds.

        images = open_tfds(str(spec), existing_path(root) if root else None)
        return _checked(images, check_names=False)  # Its labels cannot be renamed.
    if (path := existing_path(spec)).is_dir():
        images = open_folder(path)
    elif path.is_file() and (has_image_header(path) or path.suffix in (".zip", ".gz", ".tar")):
        raise FoproError(
            f"{spec} is one image or an archive. Pass a folder of class folders, or a list file."
        )
    else:
        images = open_list(path, existing_path(root) if root else path.parent, class_names)
    # A set that follows another's classes is checked against those.
    return _checked(images, check_names=class_names is None)


class Located(NamedTuple):
    """A list file or TFDS set, and the folder where its images are."""

    spec: str | Path
    root: str | Path


Source = str | Path | Located | ImageSet


def open_source(source: Source, class_names: tuple[str, ...] | None = None) -> ImageSet:
    """Opens a folder, a list or a TFDS set, and labels it with `class_names` if given."""
    if isinstance(source, ImageSet):
        images = dataclasses.replace(source, digests={})  # Files change between jobs.
    else:
        spec, root = source if isinstance(source, Located) else (source, None)
        images = open_images(spec, root, class_names)
    return images if class_names is None else images.with_classes(class_names)


def open_classes(source: Source) -> ImageSet:
    """As `open_source`, but a folder may also be that of one class, which is named after it."""
    if isinstance(source, str | Path) and not _is_tfds(source) and existing_path(source).is_dir():
        return _checked(open_class_or_classes(existing_path(source)), check_names=True)
    return open_source(source)


def open_unlabelled(folder: str | Path) -> ImageSet:
    """The images at any depth of a folder, all of the one class ""."""
    if not (path := existing_path(folder)).is_dir():
        raise FoproError(f"{folder} is a file. Pass a folder of images.")
    return open_as_one_class(path, "")


def _is_tfds(spec: str | Path) -> bool:
    return str(spec).startswith("tfds:")


def _checked(images: ImageSet, check_names: bool) -> ImageSet:
    if len(images.class_names) > MAX_CLASSES:
        raise FoproError(
            f"{images.origin} has {len(images.class_names):,} classes; the limit is "
            f"{MAX_CLASSES:,}. Check that its labels are classes, not the names of single images."
        )
    if check_names:
        check_labels(images)
    for names in group_by_key(images.class_names).values():
        if len(names) > 1:
            logger.warning("%s: %s count as separate classes.", images.origin, first_few(names))
    return images
