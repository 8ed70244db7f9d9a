"""Serving the page, to this machine alone."""

import errno
import logging
import socket
from collections.abc import Callable
from pathlib import Path

from waitress.server import create_server

from ...engine.errors import CodendError
from ..checking import Review
from .routes import make_app

# The same each time, so that an open tab goes on after a restart.
USUAL_PORT = 8642


def serve(
    run: Path,
    *,
    on_ready: Callable[[str], None],
    port: int | None = None,
    examples: Path | None = None,
    micrometres: float | None = None,
    who: str | None = None,
    timezone: str | None = None,
) -> None:
    """Until interrupted. `on_ready` is given the page's address."""
    app = make_app(Review(run, who), examples, micrometres, timezone)
    with _listen(port) as listener:
        on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a short wait is no news
        create_server(app, sockets=[listener], threads=6).run()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        if port is None:
            return _listen(0)
        raise CodendError(f"port {port} is taken: give another, or leave out --port") from None
