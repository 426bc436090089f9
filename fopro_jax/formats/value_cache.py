"""What has been computed from each image or text, kept between runs."""

import contextlib
import functools
import hashlib
import itertools
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fopro_jax.cache import cache_dir, cache_limit, trim_cache

logger = logging.getLogger(__name__)
_warn_once = functools.cache(logger.warning)

_SECONDS_BETWEEN_WRITES = 2
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class ValueCache:
    """One SQLite file per recipe. SQLite keeps it whole through kills and concurrent runs.

    It never fails a job: what it cannot read or trust is a miss, and what it cannot write is lost.
    """

    def __init__(self, recipe: str, *, writes: bool = True) -> None:
        """`recipe` names everything but the key that the values depend on, with a `code_digest`."""
        self._writes, self._limit, self._lock = writes, cache_limit(), threading.Lock()
        self._unwritten: list[tuple[bytes, bytes]] = []
        self._written_at, self._has_grown = time.monotonic(), False
        self._database: sqlite3.Connection | None = None
        if (root := cache_dir()) is None:
            return
        name = hashlib.sha256(recipe.encode()).hexdigest()[:24]
        self.path = root / "features" / f"{name}.sqlite"
        with self._tolerating():
            if writes:
                self.path.parent.mkdir(exist_ok=True)
            if writes or self.path.exists():
                self._database = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
                # Even where it changes nothing, `auto_vacuum` waits for the disk.
                if writes and not self._database.execute("SELECT * FROM sqlite_master").fetchall():
                    self._database.executescript(
                        "PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL;"
                        "CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB)"
                    )
                self.path.touch()  # `trim_cache` goes by the time of last use.

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [
            stored[4:] if stored and stored[:4] == _checksum(key, stored[4:]) else None
            for key, stored in zip(keys, self._select("CAST(value AS BLOB)", keys), strict=True)
        ]

    def holds(self, keys: Iterable[bytes]) -> list[bool]:
        """Whether each has a value, which may yet prove damaged. It reads only the index."""
        return list(map(bool, self._select("1", keys)))

    def put(self, key: bytes, value: bytes) -> None:
        if self._writes:
            self._unwritten.append((key, _checksum(key, value) + value))
            if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
                self._flush()

    def close(self) -> None:
        self._flush()
        with self._tolerating():
            if self._database:
                self._database.close()
            self._database = None
        if self._has_grown:
            trim_cache()

    def _select(self, column: str, keys: Iterable[bytes]) -> Iterator[Any]:
        remaining = iter(keys)
        while chunk := list(itertools.islice(remaining, 500)):
            found, marks = {}, ",".join("?" * len(chunk))
            with self._tolerating():
                if self._database:
                    query = f"SELECT key, {column} FROM cache WHERE key IN ({marks})"
                    found = dict(self._database.execute(query, chunk))
            yield from map(found.get, chunk)

    def _flush(self) -> None:
        rows, self._unwritten, self._written_at = self._unwritten, [], time.monotonic()
        with self._tolerating():
            if rows and self._database:
                with self._database as database:
                    database.executemany("INSERT OR REPLACE INTO cache VALUES (?, ?)", rows)
                    self._has_grown = True
                if (size := self.path.stat().st_size) > self._limit:
                    with self._database as database:
                        database.execute(
                            "DELETE FROM cache WHERE rowid IN (SELECT rowid FROM cache ORDER BY "
                            "rowid LIMIT (SELECT CAST(1 + count(*) * ? AS INTEGER) FROM cache))",
                            (1 - 0.8 * self._limit / size,),
                        )

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        """Holds the lock. After an error nothing more is written, and a damaged file goes."""
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                if self._writes:
                    _warn_once(f"Not caching features in {self.path.parent}: {error}.")
                self._writes = False
                if self._database and getattr(error, "sqlite_errorcode", 0) & 255 in _DAMAGE:
                    self._database.close()
                    self._database = None
                    with contextlib.suppress(OSError):
                        self.path.unlink()


def remember(recipe: str, key: bytes, compute: Callable[[], bytes]) -> bytes:
    """One value, which is computed only if it is not cached."""
    with contextlib.closing(ValueCache(recipe)) as cache:
        if (value := cache.get(key)) is None:
            cache.put(key, value := compute())
    return value


def _checksum(key: bytes, value: bytes) -> bytes:
    """SQLite does not notice damage inside a value."""
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)
