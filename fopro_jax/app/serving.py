"""Starts and stops the app's server, and shows it in a notebook."""

import html
import logging
import secrets
import sys
import threading
from pathlib import Path
from typing import Any

import waitress
from waitress import wasyncore

from fopro_jax.accelerators import allocate_as_needed
from fopro_jax.app.routes import MAX_UPLOAD, create_app
from fopro_jax.app.session import Session
from fopro_jax.data.sources import Source
from fopro_jax.errors import FoproError

_HEIGHT = 760

# A screen of pictures always queues, which is no cause for a warning.
logging.getLogger("waitress.queue").setLevel(logging.ERROR)


class Review:
    """The running app, at `url`. As a cell's last value, it shows itself in the notebook."""

    def __init__(self, session: Session, port: int) -> None:
        self._session, self._token = session, secrets.token_urlsafe(24)
        self._sockets: dict[int, Any] = {}
        app = create_app(session, self._token, is_proxied=_is_colab())
        try:
            self._server: Any = waitress.create_server(
                app,
                self._sockets,
                host="127.0.0.1",
                port=port,
                threads=8,
                max_request_body_size=2 * MAX_UPLOAD,
            )
        except OSError as error:
            wasyncore.close_all(self._sockets)
            raise FoproError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
            ) from error
        self.port = int(self._server.effective_port)
        self.url = f"http://127.0.0.1:{self.port}/?token={self._token}"
        self._thread = threading.Thread(target=self._server.run, name="review", daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Blocks until it is closed or interrupted."""
        while self._thread.is_alive():
            self._thread.join(1)  # On Windows, Ctrl-C cannot end a wait that has no limit.

    def close(self) -> None:
        """Stops the server, and returns once answers that were applied are in the model."""
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
            self._thread.join()
        self._session.close()

    def __enter__(self) -> "Review":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Review({self.url!r})"

    def _ipython_display_(self) -> None:
        if _is_colab():
            from google.colab import output

            path = f"/?token={self._token}"
            output.serve_kernel_port_as_iframe(self.port, path=path, height=str(_HEIGHT))
            return
        from IPython.display import display

        frame = (
            f'<iframe src="{html.escape(self.url)}" title="fopro review" width="100%" '
            f'height="{_HEIGHT}" style="border: 0"></iframe>'
        )
        display({"text/html": frame, "text/plain": self.url}, raw=True)


def open_review(
    run: str | Path,
    *,
    port: int = 0,
    web: Source | None = None,
    real: Source | None = None,
    unlabelled: str | Path | None = None,
    test: Source | None = None,
    web_test: Source | None = None,
) -> Review:
    """Starts the review app on a finished run, and returns at once.

    It computes on the process's own devices. If JAX has not started yet, it will take a GPU's
    memory only as it needs it.

    Args:
        port: On 127.0.0.1. By default, a free one.
        web: Where the run's web images are, if they have moved. Likewise the others.
    """
    if not 0 <= port < 2**16:
        raise FoproError(f"There is no port {port}. Choose one from 1024 to 65535.")
    allocate_as_needed()
    given = {"web": web, "real": real, "unlabelled": unlabelled, "test": test, "web_test": web_test}
    moved = {name: source for name, source in given.items() if source is not None}
    return Review(Session(Path(run).expanduser().absolute(), moved), port)


def _is_colab() -> bool:
    return "google.colab" in sys.modules
