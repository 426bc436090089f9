"""Where this package keeps what it can compute again."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    # platformdirs reads XDG_CACHE_HOME on Linux only.
    root = os.environ.get("XDG_CACHE_HOME")
    path = Path(root, "fopro_jax") if root else platformdirs.user_cache_path("fopro_jax")
    path.mkdir(parents=True, exist_ok=True)
    return path


def cache_compilations() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has placed it already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
