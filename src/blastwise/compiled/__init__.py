"""Support for the Numba kernels: compilation, SIMD vectors, dense factorisations and threads.

This module does not import Numba, so any command can test for it or listen for compilation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from blastwise.progress import Progress

MISSING_NUMBA_TEXT = (
    "Numba, which is not installed. Install it. It has no wheel for Intel Macs, and on "
    "Windows on ARM it needs Python 3.14."
)
"""The end of a sentence such as "This model needs ...". Only the ELM and the SVR need Numba."""
_listeners: list[Progress] = []


def has_numba() -> bool:
    """Return whether Numba is installed, without importing it."""
    return find_spec("numba") is not None


@contextmanager
def register_compile_listener(progress: Progress) -> Iterator[None]:
    """Call ``progress`` whenever a kernel is compiled rather than loaded from the cache."""
    _listeners.append(progress)
    try:
        yield
    finally:
        _listeners.remove(progress)


def emit_compilation_notice() -> None:
    """Notify the listeners that a kernel is being compiled."""
    for progress in _listeners:
        progress("Compiling for this computer (first run only)", 0, 1)
