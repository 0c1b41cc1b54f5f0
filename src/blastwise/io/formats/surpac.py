"""Surpac string files. A point's line is: string number, northing, easting, elevation, name."""

from itertools import groupby
from pathlib import Path

from blastwise.errors import RecordsError
from blastwise.io.formats.hole_traces import (
    Point,
    Trace,
    TraceFile,
    describe_other_lines,
    select_holes,
)
from blastwise.io.formats.samples import read_file_bytes
from blastwise.io.formats.text import decode_text

_HEADER_LINE_COUNT = 2


def read_surpac(path: Path) -> TraceFile:
    """Return each steep segment as a hole. String number 0 ends a segment, and END the file."""
    content = read_file_bytes(path)
    lines = decode_text(content, path.name, None)[0].split("\n")
    records: list[tuple[int, Point, str]] = []
    for number, line in enumerate(lines[_HEADER_LINE_COUNT:], start=_HEADER_LINE_COUNT + 1):
        if not line.strip():
            continue
        try:
            string, north, east, elevation, name, *_ = [*line.split(","), ""]
            records.append(
                (int(string), (float(east), float(north), float(elevation)), name.strip())
            )
        except ValueError as error:
            raise RecordsError(
                "invalid-surpac",
                f"Line {number} of {path.name} is not a string number, a northing, an easting and "
                f"an elevation: {line[:60]!r}. A binary string file must be saved as text.",
            ) from error
    if not records or records[-1][::2] != (0, "END"):
        text = f"{path.name} has no END record, so holes may be missing. Export it again."
        raise RecordsError("invalid-surpac", text)
    segments = [list(group) for string, group in groupby(records, lambda row: row[0]) if string]
    holes, other_count = select_holes(
        [Trace(segment[0][2], [point for _, point, _ in segment]) for segment in segments]
    )
    return TraceFile(holes, None, describe_other_lines(other_count))
