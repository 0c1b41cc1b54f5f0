"""A temporary Wine prefix, in which the Windows download is tested.

``wine`` and ``wineserver`` are found on the PATH, unless the environment variables ``WINE`` and
``WINESERVER`` give their paths.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MIN_WINE_VERSION = 10
"""The oldest major version that is known to run the bundled Python. Wine 8 does not."""
COMMAND_TIMEOUT_SECONDS = 900


def find_executable(name: str) -> str:
    """Return the absolute path of a program, which the variable ``name.upper()`` overrides."""
    variable = name.upper()
    command = os.environ.get(variable, name)
    path = shutil.which(command)
    if path is None:
        raise SystemExit(f"{command} was not found. Put {name} on the PATH, or set {variable}.")
    return str(Path(path).absolute())


def find_wine() -> str:
    """Return the path of Wine's loader. Exit if it is older than ``MIN_WINE_VERSION``."""
    loader = find_executable("wine")
    output = subprocess.run([loader, "--version"], capture_output=True, text=True).stdout.strip()
    version = re.match(r"wine-(\d+)", output)
    if not version or int(version[1]) < MIN_WINE_VERSION:
        raise SystemExit(
            f"Wine {MIN_WINE_VERSION} or later is required; {loader} reports {output!r}. "
            "Set WINE and WINESERVER to the paths of a later version."
        )
    return loader


class Wine:
    """Starts Windows programs in ``working_directory``, with ``environment``."""

    def __init__(self, loader: str, prefix: Path) -> None:
        self.loader = loader
        self.drive = self.working_directory = prefix / "drive_c"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(prefix),
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            # Prefer the download's C runtime to Wine's incomplete one. Disable the debugger's
            # dialog and the downloads of Mono and Gecko.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d",
        }

    def to_windows_path(self, path: Path) -> str:
        """Return the Windows path of a file under ``drive``."""
        return "C:\\" + "\\".join(path.relative_to(self.drive).parts)

    def start(self, *command: str) -> subprocess.Popen[str]:
        """Start a program. Python under Wine needs a pipe for each of its standard streams."""
        return subprocess.Popen(
            [self.loader, *command],
            cwd=self.working_directory,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="cp1252",
            errors="replace",
        )

    def run(self, *command: str) -> tuple[int, str]:
        """Run a program, and return its exit status and its combined stdout and stderr."""
        process = self.start(*command)
        output, _ = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
        return process.returncode, output


@contextmanager
def create_wine_prefix(prefix: Path) -> Iterator[Wine]:
    """Create a Windows 10 prefix in a new directory, and terminate its processes on exit."""
    wine, server = Wine(find_wine(), prefix), find_executable("wineserver")
    wine.drive.mkdir(parents=True)
    options = {"env": wine.environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    try:
        # A persistent server does not restart Wine's services for every command.
        subprocess.run([server, "--persistent"], check=True, **options)
        subprocess.run([wine.loader, "winecfg", "-v", "win10"], check=True, **options)
        yield wine
    finally:
        subprocess.run([server, "--kill"], check=False, **options)
        subprocess.run([server, "--wait"], check=False, **options)
