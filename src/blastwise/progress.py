"""Progress callbacks, through which long tasks report, since the library never prints."""

import sys
import threading
import time
from collections.abc import Callable
from html import escape
from typing import Any

type Progress = Callable[[str, int, int], None]
"""Called with the stage's description, the number of finished steps and the total number."""

UPDATE_INTERVAL_SECONDS = 0.3
"""How long a notebook's bar waits before it appears, and between its updates."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Ignore a progress report."""


class _NotebookBar:
    """Shows one progress bar per notebook cell, and clears it when the task finishes."""

    def __init__(self) -> None:
        self.execution_count: int | None = None
        self.display: Any = None
        self.is_visible = False
        self.last_update_time = 0.0

    def __repr__(self) -> str:
        return "show_notebook_progress"

    def __call__(self, stage: str, done: int, total: int) -> None:
        ipython = sys.modules.get("IPython")
        shell = ipython.get_ipython() if ipython else None
        # A task on another thread is a subtask, and its parent reports the progress.
        is_main_thread = threading.current_thread() is threading.main_thread()
        if shell is None or not hasattr(shell, "kernel") or not is_main_thread:
            return
        now = time.monotonic()
        if self.execution_count != shell.execution_count:
            self.execution_count = shell.execution_count
            self.last_update_time = now
            self.display = None
            self.is_visible = False
        if done >= total:
            if self.is_visible:
                self._update_display("", "")
        elif now - self.last_update_time >= UPDATE_INTERVAL_SECONDS:
            message = f"{stage}: {done:,} of {total:,}"
            self._update_display(
                message, f'<progress value="{done}" max="{total}"></progress> {escape(message)}'
            )
            self.last_update_time = now

    def _update_display(self, text: str, html: str) -> None:
        from IPython.display import display

        content = {"text/plain": text, "text/html": html}
        if self.display is None:
            self.display = display(content, raw=True, display_id=True)
        else:
            self.display.update(content, raw=True)
        self.is_visible = bool(text)


show_notebook_progress: Progress = _NotebookBar()
"""The default callback: it shows a bar in a Jupyter notebook, and does nothing elsewhere."""
