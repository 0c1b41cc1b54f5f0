"""Workarounds for Windows consoles: legacy code pages, unexpanded wildcards and closed pipes."""

import codecs
import errno
import glob
import re
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

TRANSLITERATION_HANDLER = "blastwise-transliterate"
_ROOTS = {"√": "sqrt", "∛": "cbrt"}
_ROOT = re.compile(r"([√∛])(\w+)?")
_TRANSLITERATIONS = {
    **dict.fromkeys("−–—─", "-"),
    **dict.fromkeys("‘’′", "'"),
    **dict.fromkeys("“”„″", '"'),
    **dict.fromkeys("·∙⋅•", "*"),
    **dict.fromkeys("μµ", "u"),
    **{"≤": "<=", "≥": ">=", "≈": "~", "±": "+/-", "×": "x", "→": "->", "←": "<-"},
    **{"°": "deg", "∞": "inf", "⁻": "^-", "½": "1/2"},
}


def _format_root(root: re.Match[str]) -> str:
    return _ROOTS[root[1]] + (f"({root[2]})" if root[2] else "")


def _transliterate_character(error: Any) -> tuple[str, int]:
    """Return ASCII for an unencodable character. A "?" could make two names look equal."""
    if root := _ROOT.match(error.object, error.start):
        replacement, end = _format_root(root), root.end()
    else:
        character, end = error.object[error.start], error.start + 1
        unaccented = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
        replacement = _TRANSLITERATIONS.get(character) or unaccented or character
    return replacement.encode("ascii", "backslashreplace").decode(), end


codecs.register_error(TRANSLITERATION_HANDLER, _transliterate_character)


def transliterate_for_stdout(text: str) -> str:
    """Return ``text`` as standard output will encode it, so that its width can be measured."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, TRANSLITERATION_HANDLER).decode(encoding)


def configure_transliteration(stream: Any) -> None:
    """Make ``stream`` transliterate the characters that it cannot encode or display.

    On Windows, redirected output uses a legacy code page, and console fonts lack a cube root.
    """
    stream.reconfigure(errors=TRANSLITERATION_HANDLER)
    if sys.platform == "win32" and stream.isatty():
        write = stream.write
        stream.write = lambda text: write(_ROOT.sub(_format_root, text))


def expand_wildcards(arguments: Iterable[str]) -> list[str]:
    """Return ``arguments`` with patterns such as ``week-*.csv`` expanded, as a Unix shell does."""
    expanded = []
    for argument in arguments:
        # Brackets are literal in a Windows file name, and a bare "*" may be an option's value.
        pattern = argument.replace("[", "[[]")
        is_pattern = re.search(r"[*?]", argument) and Path(argument).suffix
        matches = sorted(glob.glob(pattern)) if is_pattern else []  # noqa: PTH207
        expanded += matches or [argument]
    return expanded


def is_broken_pipe(error: Exception) -> bool:
    """Return whether ``error`` means that stdout was closed. Windows reports this as EINVAL."""
    is_einval = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_einval)
