"""Starts the review app, and shows it in a notebook."""

import html
import secrets
import sys
from pathlib import Path

from fopro_jax.accelerators import allocate_as_needed
from fopro_jax.app.routes import create_app
from fopro_jax.app.server import LOOPBACK, Server
from fopro_jax.app.session import Session
from fopro_jax.data.sources import Source

_HEIGHT = 760


class Review(Server):
    """The running app, at `url`. As a cell's last value, it shows itself in the notebook."""

    def __init__(self, session: Session, port: int) -> None:
        self._session, self._token = session, secrets.token_urlsafe(24)
        super().__init__(create_app(session, self._token, is_proxied=_is_colab()), port)
        self.url = f"http://{LOOPBACK}:{self.port}/?token={self._token}"

    def close(self) -> None:
        """Stops the server, and returns once answers that were applied are in the model."""
        super().close()
        self._session.close()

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
    allocate_as_needed()
    given = {"web": web, "real": real, "unlabelled": unlabelled, "test": test, "web_test": web_test}
    moved = {name: source for name, source in given.items() if source is not None}
    return Review(Session(Path(run).expanduser().absolute(), moved), port)


def _is_colab() -> bool:
    return "google.colab" in sys.modules
