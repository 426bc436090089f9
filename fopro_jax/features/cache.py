"""What frozen blocks have made of each image, kept between runs."""

import contextlib
import hashlib
import sqlite3
import threading
import time
from collections.abc import Iterator

from fopro_jax.cache import cache_dir
from fopro_jax.errors import FoproError

# Raise this when decoding, a view or an encoder starts to give other numbers.
VERSION = 2
_SECONDS_BETWEEN_WRITES = 2


class FeatureCache:
    """One SQLite file per recipe. SQLite keeps it whole through kills and concurrent runs."""

    def __init__(self, recipe: str) -> None:
        """`recipe` names everything but the image that the values depend on."""
        name = hashlib.sha256(f"{VERSION} {recipe}".encode()).hexdigest()[:24]
        self.path = cache_dir() / "features" / f"{name}.sqlite"
        self.path.parent.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._unwritten: list[tuple[bytes, bytes]] = []
        self._written_at = time.monotonic()
        self._database = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
        with self._transaction() as database:
            database.execute("CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, key: bytes) -> bytes | None:
        with self._transaction() as database:
            rows = database.execute("SELECT value FROM cache WHERE key = ?", (key,)).fetchall()
        return rows[0][0] if rows else None

    def put(self, key: bytes, value: bytes) -> None:
        self._unwritten.append((key, value))
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        rows, self._unwritten = self._unwritten, []
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO cache VALUES (?, ?)", rows)
        self._written_at = time.monotonic()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            with self._lock:
                self._database.close()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise FoproError(
                f"The feature cache {self.path} failed: {error}. Free some disk space, delete "
                "that file, or point XDG_CACHE_HOME elsewhere."
            ) from error
