"""Where this package keeps what it can compute again, and how much of it."""

import contextlib
import functools
import hashlib
import math
import os
from pathlib import Path

import platformdirs

from fopro_jax.errors import FoproError

_DEFAULT_GIGABYTES = "20"
_PACKAGE = Path(__file__).parent
# For `code_digest`: what turns a file into pixels.
DECODING = ("data/images.py", "data/picture.py", "data/bit_depth.py", "data/colour_profiles.py")


@functools.cache
def code_digest(*patterns: str) -> str:
    """Of these source files. In a cache's name, it keeps values from outliving their code."""
    files = sorted(file for pattern in patterns for file in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def cache_dir() -> Path | None:
    """None if it cannot be made, as under a read-only home. Nothing needs it but for speed."""
    # platformdirs reads XDG_CACHE_HOME on Linux only.
    root = os.environ.get("XDG_CACHE_HOME")
    path = Path(root, "fopro_jax") if root else platformdirs.user_cache_path("fopro_jax")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return path


def scratch_dir() -> Path | None:
    """For large temporary files. The system's folder, which None stands for, may be in memory."""
    path = cache_dir()
    return path if path and os.access(path, os.W_OK) else None


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("FOPRO_CACHE_GB") or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise FoproError(f"FOPRO_CACHE_GB takes a number of gigabytes, such as 20, not {text!r}.")


def trim_cache() -> None:
    """Deletes the files that were used longest ago, until the rest are within the limit."""
    root, room, files = cache_dir(), cache_limit(), []
    for path in [*root.glob("features/*.sqlite"), *root.glob("compiled/*")] if root else []:
        with contextlib.suppress(OSError):  # Another run may be trimming too.
            files.append((path.stat().st_mtime, path.stat().st_size, path))
    for _, size, path in sorted(files, reverse=True):
        if size <= room:
            room -= size
        else:
            with contextlib.suppress(OSError):
                path.unlink()


def cache_compilations() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has placed it already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None and (root := scratch_dir()):
        jax.config.update("jax_compilation_cache_dir", str(root / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
