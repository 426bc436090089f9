"""Where a command may write what a user asks for."""

from pathlib import Path

from fopro_jax.errors import FoproError


def check_unused(output: str | Path) -> Path:
    """The path, unless something is there that writing could replace. An empty folder is fine."""
    path = Path(output).expanduser()
    if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise FoproError(f"{path} already exists. Remove it, or choose another name.")
    return path
