"""Runs the HTTP server, on the loopback interface only."""

import socket
from collections.abc import Callable
from pathlib import Path

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError

LOOPBACK = "127.0.0.1"


def run_server(
    workspace_directory: Path,
    port: int,
    on_ready: Callable[[str], None],
    site_directory: Path | None = None,
) -> None:
    """Serve the page until the process is interrupted. ``on_ready`` receives its URL."""
    with _create_listener(port) as listener:
        # These imports are slow, so they follow the check that the port is free.
        import uvicorn

        from blastwise.web.app import create_app

        port = listener.getsockname()[1]
        config = uvicorn.Config(
            create_app(workspace_directory, port, site_directory),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=2,
        )
        on_ready(f"http://{LOOPBACK}:{port}/")
        uvicorn.Server(config).run([listener])


def _create_listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('port')} must be between 0 and 65535; got {port}.",
            field="port",
        )
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise BlastwiseError(
            "port-unavailable",
            t"Port {port} is in use or not allowed. If blastwise is already running, open "
            t"http://{LOOPBACK}:{port}/. Otherwise choose another with {OptionHint('port')}, or "
            t"add {OptionHint('port', '0')} for any free one.",
            field="port",
        ) from error
    # Connections inherit TCP_NODELAY. Without it a small response can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
