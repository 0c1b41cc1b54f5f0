"""What a site keeps unchanged: each file as it was added, and each forecast as it was issued."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from blastwise.site.design_log import DESIGNS_DIRECTORY, add_wall_forecasts
from blastwise.site.forecast_log import FORECASTS_DIRECTORY, compute_track_record
from blastwise.site.migration import migrate_forecast
from blastwise.site.revisions import Revision
from blastwise.site.rows import list_exceeding_rows
from blastwise.site.schema import (
    BLASTS_FILE,
    READINGS_FILE,
    RECORDS_DIRECTORY,
    TABLE_FILES,
    Header,
)
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import SiteTransaction

_FORECAST_COLUMNS = [
    *("blast", "issued_at", "receptor", "outcome", "unit", "median", "upper"),
    *("measured", "censoring", "held", "is_current", "file"),
]


@dataclass(frozen=True)
class AddedFile:
    """A file that was added to a site.

    Attributes
    ----------
    path
        Its copy, relative to the site's directory.
    revision
        The latest revision that added it, an active one if there is any. None if it was added
        before the site had a history.
    row_count, exceedance_count
        How many of the site's rows, and of its exceedances, have it as their source now.
    """

    path: str
    revision: Revision | None
    row_count: int
    exceedance_count: int

    @property
    def name(self) -> str:
        """The name that the file had."""
        return PurePosixPath(self.path).name

    @property
    def is_active(self) -> bool:
        """Whether the file has not been taken out."""
        return not self.revision.undone if self.revision else self.row_count > 0


def list_added_files(transaction: SiteTransaction) -> list[AddedFile]:
    """Return every file in the site's archive, in the order of their directories' dates."""
    site = transaction.snapshot
    revisions: dict[tuple[str, ...], Revision] = {}
    additions = (revision for revision in transaction.revisions if revision.action == "add")
    for revision in sorted(additions, key=lambda revision: not revision.undone):
        changes = transaction.get_change_set(revision.id).tables
        sources = {
            str(patch.get(Header.SOURCE_FILE))
            for name in TABLE_FILES
            if name in changes
            for patch in changes[name].deliveries.values()
        }
        # Files that are added together share a directory.
        revisions |= {PurePosixPath(source).parts[:2]: revision for source in sources}
    readings = site.tables[READINGS_FILE]
    rows = [*readings.rows, *site.tables[BLASTS_FILE].rows]
    row_counts = Counter(row.get(Header.SOURCE_FILE) for row in rows)
    exceeding = list_exceeding_rows(site)
    exceedance_counts = Counter(row.get(Header.SOURCE_FILE) for row in exceeding)
    files = []
    for path in sorted(filter(Path.is_file, (site.directory / RECORDS_DIRECTORY).rglob("*"))):
        relative = path.relative_to(site.directory)
        name, addition = relative.as_posix(), revisions.get(relative.parts[:2])
        files.append(AddedFile(name, addition, row_counts[name], exceedance_counts[name]))
    return files


def read_issued_files(directory: Path) -> dict[str, dict[str, Any]]:
    """Return each intact forecast and design by its path in the site, in the order of issue."""
    contents = {}
    for subdirectory in (FORECASTS_DIRECTORY, DESIGNS_DIRECTORY):
        for path in (directory / subdirectory).glob("*.json"):
            try:
                content = json.loads(path.read_bytes())
                checksum = content.pop("checksum")
            except OSError, ValueError, LookupError, TypeError, AttributeError:
                continue
            if hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest() == checksum:
                name = f"{subdirectory}/{path.name}"
                contents[name] = migrate_forecast(content) | {"checksum": checksum}
    return dict(sorted(contents.items(), key=lambda item: item[1]["revision"]))


def build_forecast_frame(site: SiteSnapshot) -> pd.DataFrame:
    """Return a row for each receptor and outcome of every issued forecast, with its measurement.

    ``is_current`` is False for a forecast that a later one replaced, or whose blast was cancelled.
    """
    record = add_wall_forecasts(compute_track_record(site), site)
    compared: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in record.forecasts.to_dict("records"):
        key = (row["blast"], row["issued_at"], row["receptor"], row["outcome"])
        compared.setdefault(key, []).append(row)
    rows = []
    # Of two forecasts that were issued within one second, the later is the current one.
    for name, content in reversed(read_issued_files(site.directory).items()):
        shared = {"blast": content["blast"], "issued_at": content["issued_at"], "file": name}
        issued = content["plan"]["receptors"] if "plan" in content else content["forecasts"]
        # A receptor under several limits has one forecast.
        forecasts = {(row.get("receptor", ""), row["outcome"]): row for row in issued}
        for (receptor, outcome), forecast in forecasts.items():
            matches = compared.pop((content["blast"], content["issued_at"], receptor, outcome), [])
            terms = shared | {"receptor": receptor, "is_current": bool(matches)}
            rows += [forecast | match | terms for match in matches or [{}]]
    return pd.DataFrame(rows, columns=_FORECAST_COLUMNS)
