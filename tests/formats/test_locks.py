import errno
import os

import pytest

from fopro_jax.errors import FoproError
from fopro_jax.formats.locks import lock


def test_a_lock_is_held_until_its_block_ends(tmp_path):
    with lock(tmp_path / "lock"), pytest.raises(TimeoutError):
        lock(tmp_path / "lock", wait=False)
    with lock(tmp_path / "lock", wait=False) as held:
        assert held.is_locked


@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOTSUP])
def test_a_file_system_without_locks_is_told_the_fix(tmp_path, monkeypatch, number, wait):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.raises(FoproError, match=r"has no locks.*local disk"):
        lock(tmp_path / "lock", wait=wait)
