"""Validates the logo of a letterhead, and encodes it for a self-contained report."""

import re
from base64 import b64encode
from pathlib import Path

from blastwise.errors import BlastwiseError

MAX_LOGO_BYTES = 2_000_000
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/svg+xml": rb"(?s)(\xef\xbb\xbf)?\s*(<[?!].{0,4000}?)?<svg[\s>]",
}


def encode_logo(name: str, content: bytes) -> str:
    """Return an image as a data URL. Raise unless it is a small PNG, JPEG or SVG file."""
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, content) and len(content) <= MAX_LOGO_BYTES:
            return f"data:{media_type};base64,{b64encode(content).decode()}"
    raise BlastwiseError(
        "invalid-logo",
        f"logo must be a PNG, JPEG or SVG image of at most {MAX_LOGO_BYTES:,} bytes; got {name}, "
        f"of {len(content):,} bytes.",
        field="logo",
    )


def read_logo(path: Path) -> bytes:
    """Return the content of a logo's file."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise BlastwiseError(
            "invalid-logo",
            f"Cannot open the logo {path}: {error.strerror}. Correct or remove the key logo.",
            field="logo",
        ) from error
