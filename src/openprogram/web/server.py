"""Listening on loopback."""

import gc
import secrets
import socket
from collections.abc import Callable

import uvicorn

from openprogram.errors import Refused
from openprogram.web.app import build_app
from openprogram.web.visit import Site

DEFAULT_PORT = 8642


def serve(port: int | None, cluster: bool, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. The address is announced when a request to it will be answered."""
    with _listen(port) as listener:
        site = Site(listener.getsockname()[1], secrets.token_urlsafe(24), cluster)
        with site.journal():
            pass  # one that cannot be opened is refused here, at the terminal
        config = uvicorn.Config(
            build_app(site),
            log_level="warning",
            access_log=False,  # it would hold the token
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        gc.freeze()  # or each long table would set off a walk through all the modules' objects
        announce(f"http://127.0.0.1:{site.port}/?token={site.token}")
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise Refused(f"--port must be between 0 and 65535, not {port}")
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = (error.strerror or "").partition(" (")[0]
        raise Refused(f"Port {port} cannot be used: {cause}. Choose another, or let --port 0 pick one") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
