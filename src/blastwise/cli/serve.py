"""``blastwise serve``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def command(
    site: Annotated[
        Path | None, Parameter(help="A site's folder to open, beside the workspace's own sites.")
    ] = None,
    /,
    *,
    port: Annotated[int, Parameter(help="The port to listen on; 0 takes any free one.")] = 8765,
    browser: Annotated[bool, Parameter(help="Open the page in your browser.")] = True,
    workspace: Annotated[
        Path | None,
        Parameter(
            help="The folder for sites, uploads and models; ~/blastwise-workspace unless given."
        ),
    ] = None,
) -> None:
    """Open the local web page."""
    import webbrowser
    from threading import Thread

    from blastwise.web.server import run_server

    directory = (workspace or Path.home() / "blastwise-workspace").resolve()

    def on_ready(url: str) -> None:
        print(f"blastwise is at {url}\nWorkspace: {directory}\nCtrl-C stops it.", flush=True)
        if browser:
            # With some browsers, webbrowser.open blocks until the browser exits.
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    run_server(directory, port, on_ready, site)
