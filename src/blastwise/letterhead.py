"""The letterhead of a report."""

from dataclasses import dataclass
from pathlib import Path

LETTERHEAD_FILE = "letterhead.toml"
"""The file in the working directory that has the letterhead of reports without a site."""


@dataclass(frozen=True)
class Letterhead:
    """What identifies a report. ``logo`` is an image file, which is read when a report is made."""

    site: str = ""
    client: str = ""
    author: str = ""
    revision: str = ""
    permit_reference: str = ""
    logo: Path | None = None
