"""Files on the Hugging Face hub. Every repository that this package names is pinned."""

import contextlib
import functools
import hashlib
import logging
import re
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from fopro_jax.errors import FoproError
from fopro_jax.formats.files import is_full_disk
from fopro_jax.formats.paths import check_readable

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"


class Pin(NamedTuple):
    """A commit of a repository, and the SHA-256 of its weights file."""

    revision: str
    sha256: str


PINS = {
    "google/siglip2-base-patch16-224": Pin(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    ),
    "google/siglip2-large-patch16-256": Pin(
        "787800c8990e6f058423089178e718139608408c",
        "fa34f822f016dbb167d8d0e3a8af99b5e199aa28573360d4295252b9ec418e2a",
    ),
    "facebook/dinov2-base": Pin(
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
    "facebook/dinov2-large": Pin(
        "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
        "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
    ),
    "facebook/dinov2-small": Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "timm/mobilenetv3_large_100.ra_in1k": Pin(
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    ),
    "timm/resnet18.a1_in1k": Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet50.a1_in1k": Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "timm/resnet50d.ra2_in1k": Pin(
        "ea1a9b5ed97c7ca1b1401a81bbf9a19c9044797b",
        "9c170e1af55e7ca051be5f147e86b7ddcf2e9ec2b4836ffe85e0bb940ec62827",
    ),
    "timm/vgg16.tv_in1k": Pin(
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
}


def hub_file(repo: str, filename: str = WEIGHTS_FILE) -> Path:
    """The local copy of a file on the hub. A cached file costs no network request."""

    revision = PINS[repo].revision if repo in PINS else "main"
    try:
        return _cached(repo, filename, revision) or _download(repo, filename, revision)
    except Exception as error:  # The HTTP client's errors share no base class with the hub's.
        raise FoproError(_why_not(error, repo, filename, revision)) from error


def _why_not(error: Exception, repo: str, filename: str, revision: str) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.HFValidationError):
        return f"'{repo}' is not a hub name. Write it as hf:owner/repo."
    absent = isinstance(error, errors.RepositoryNotFoundError | errors.EntryNotFoundError)
    if absent and not isinstance(error, errors.LocalEntryNotFoundError):
        return (
            f"The Hugging Face hub has no {filename} in {repo} that you may read. Check the "
            "name, or run `hf auth login` if the repository is private."
        )
    is_local = getattr(error, "errno", 0) and not isinstance(error, ConnectionError | TimeoutError)
    if is_local or is_full_disk(error):
        return (
            f"Storing {repo} in {constants.HF_HUB_CACHE} failed: {error}. Put that right, or set "
            "HF_HOME to a folder on another disk."
        )
    cause, fix = type(error).__name__, "Connect to the network once"
    for one in (error, error.__cause__):
        if isinstance(one, errors.HfHubHTTPError):
            cause, fix = f"the hub answered {one.response.status_code}", "Try again later"
    return (
        f"{repo} is not cached, and downloading it failed ({cause}). {fix}, or fetch "
        f"https://huggingface.co/{repo}/resolve/{revision}/{filename} elsewhere and give the path "
        f"of {WEIGHTS_FILE} as the weights."
    )


def sha256(path: Path) -> str:
    """Of a file's content. To read weights takes a second, so a process does so once."""
    check_readable(path)
    # The hub's cache links a large file to that name. One hop: the blob may itself be a link into
    # a store that is named by another hash.
    blob = path.readlink() if path.is_symlink() else path
    if blob.parts[:-1] == ("..", "..", "blobs") and re.fullmatch(r"[0-9a-f]{64}", blob.name):
        return blob.name
    found = path.stat()
    return _read_sha256(path.resolve(), (found.st_size, found.st_mtime_ns, found.st_ctime_ns))


@functools.cache
def _read_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cached(repo: str, filename: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if isinstance(found := try_to_load_from_cache(repo, filename, revision=revision), str):
        return Path(found)
    # Another commit may hold the pinned weights, as when only the model card has changed.
    if repo in PINS and isinstance(found := try_to_load_from_cache(repo, filename), str):
        return Path(found) if sha256(Path(found)) == PINS[repo].sha256 else None
    return None


def _download(repo: str, filename: str, revision: str) -> Path:
    import huggingface_hub as hub

    url, size = hub.hf_hub_url(repo, filename, revision=revision), ""
    with contextlib.suppress(hub.errors.HfHubHTTPError):  # The download retries a busy hub.
        found = hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        size = f" ({tqdm.format_sizeof(found.size or 0, 'B')})"
    logger.info(
        "Downloading %s%s from %s on the Hugging Face hub. This happens once.", filename, size, repo
    )
    return Path(hub.hf_hub_download(repo, filename, revision=revision))
