"""An HTTP server for a Flask app, in a thread of its own."""

import logging
import threading
from typing import Any, Self

import flask
import waitress
from waitress import wasyncore

from fopro_jax.errors import FoproError

LOOPBACK = "127.0.0.1"
LOCAL_NAMES = [LOOPBACK, "localhost"]
MAX_UPLOAD = 32 * 2**20
TOO_LARGE = f"The limit is {MAX_UPLOAD // 2**20} MiB. Send a smaller file."

# A screen of pictures always queues, which is no cause for a warning.
logging.getLogger("waitress.queue").setLevel(logging.ERROR)


class Server:
    """It listens from the start. A `port` of 0 is a free one."""

    def __init__(self, app: flask.Flask, port: int, host: str = LOOPBACK) -> None:
        if not 0 <= port < 2**16:
            raise FoproError(f"There is no port {port}. Choose one from 1024 to 65535.")
        self._sockets: dict[int, Any] = {}
        try:
            self._server: Any = waitress.create_server(
                app,
                self._sockets,
                host=host,
                port=port,
                threads=8,
                max_request_body_size=2 * MAX_UPLOAD,
            )
        except OSError as error:
            wasyncore.close_all(self._sockets)
            raise FoproError(
                f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port."
            ) from error
        self.port = int(self._server.effective_port)
        self._thread = threading.Thread(target=self._server.run, name="server", daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Blocks until it is closed or interrupted."""
        while self._thread.is_alive():
            self._thread.join(1)  # On Windows, Ctrl-C cannot end a wait that has no limit.

    def close(self) -> None:
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
