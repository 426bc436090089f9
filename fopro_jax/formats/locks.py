"""Locks between processes, which end with the process that holds them."""

import errno
from pathlib import Path

import filelock

from fopro_jax.errors import FoproError


def lock(path: Path, *, wait: bool = True) -> filelock.AcquireReturnProxy:
    """Takes the lock, for a `with`. Without `wait`, it raises TimeoutError if another has it."""
    try:
        return filelock.FileLock(path).acquire(blocking=wait)
    except (OSError, NotImplementedError) as error:  # The latter is an older filelock's ENOSYS.
        if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOTSUP):
            raise
        raise FoproError(
            f"{path.parent} is on a file system that has no locks. Keep the run on a local disk, "
            "or mount this one with locks: `local_lock=flock` for NFS, `flock` for Lustre."
        ) from error
