"""Opens whatever the user names as a set of images."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fopro_jax.data.class_checks import check_labels
from fopro_jax.data.folders import open_as_one_class, open_class_or_classes, open_folder
from fopro_jax.data.image_set import ImageSet, group_by_key
from fopro_jax.data.images import has_image_header
from fopro_jax.data.in_memory import open_labelled
from fopro_jax.data.lists import open_list
from fopro_jax.data.stores import Files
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


Source = str | Path | Located | ImageSet | Any  # The rest is for `open_labelled`.


def open_source(
    source: Source,
    class_names: tuple[str, ...] | None = None,
    aliases: Mapping[str, str] | None = None,
) -> ImageSet:
    """Opens any source, and labels it with `class_names` if given, or with their old `aliases`."""
    if isinstance(source, ImageSet):
        images = dataclasses.replace(source, digests={})  # Files change between jobs.
    elif isinstance(source, str | os.PathLike | Located):
        spec, root = source if isinstance(source, Located) else (os.fspath(source), None)
        images = open_images(spec, root, class_names)
    else:
        images = _checked(open_labelled(source), check_names=class_names is None)
    if class_names is None:
        return images
    old = {name: new for name, new in (aliases or {}).items() if name not in class_names}
    return images.renamed(old).with_classes(class_names)


def open_classes(source: Source) -> ImageSet:
    """As `open_source`, but a folder may also be that of one class, which is named after it."""
    if isinstance(source, str | Path) and not _is_tfds(source) and existing_path(source).is_dir():
        return _checked(open_class_or_classes(existing_path(source)), check_names=True)
    return open_source(source)


def open_unlabelled(folders: Sequence[str | Path]) -> ImageSet:
    """The images at any depth of the folders, all of the one class "".

    Paths start at the deepest folder that holds them all.
    """
    roots, files = [], []
    for folder in folders:
        if not (path := existing_path(folder)).is_dir():
            raise FoproError(f"{folder} is a file. Pass a folder of images.")
        roots.append(root := path.resolve())
        files += [root / one for one in open_as_one_class(path, "").paths]
    top = Path(os.path.commonpath(roots)) if len({x.anchor for x in roots}) == 1 else None
    paths = list(dict.fromkeys((x.relative_to(top) if top else x).as_posix() for x in files))
    return ImageSet(
        paths=paths,
        labels=np.zeros(len(paths), np.int32),
        class_names=("",),
        origin=str(top or roots[0]),
        store=Files(top or roots[0]),
    )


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
