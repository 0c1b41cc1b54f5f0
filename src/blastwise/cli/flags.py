"""Renders the library's option hints as command-line flags."""

import re
from typing import Any

from blastwise.diagnostics import Message, OptionHint

_FLAGS = {
    "columns": "--column",
    "inputs": "--input",
    "n_jobs": "--jobs",
    "output": "-o",
    "random_state": "--seed",
    "settings": "--set",
    "start": "--from",
    "end": "--to",
}
"""The flags that are not the library's keyword with hyphens."""
_ALWAYS_QUOTED = ("columns", "sheet")


def format_flag(hint: OptionHint) -> str:
    """Return the flag and the value that apply a hint, quoted for a shell.

    >>> hints = OptionHint("date_order", "dmy"), OptionHint("columns", "Q max", "charge")
    >>> print(*map(format_flag, hints))
    --date-order dmy --column "charge=Q max"
    """
    name = _FLAGS.get(hint.option) or f"--{hint.option.replace('_', '-')}"
    value = f"{hint.role}={hint.value}" if hint.role else hint.value
    if value == "True":
        return name
    if value and (hint.option in _ALWAYS_QUOTED or re.search(r"[^\w=,./:@-]", value)):
        value = f'"{value}"'
    return f"{name} {value}".strip()


def format_diagnostics(content: Any) -> Any:
    """Return ``content`` with every message in its nested lists and dicts rendered as text."""
    if isinstance(content, Message):
        return content.render_text(format_flag)
    if isinstance(content, list):
        return [format_diagnostics(item) for item in content]
    if isinstance(content, dict):
        return {key: format_diagnostics(value) for key, value in content.items()}
    return content
