"""IREDES drill plans (``DRPPlan``). Lengths are in m, and ``PointX`` is the northing."""

import datetime
import re
import zlib
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from blastwise.diagnostics import Diagnostic
from blastwise.errors import RecordsError
from blastwise.io.formats.hole_traces import Point, Trace, TraceFile, iter_traces
from blastwise.io.formats.samples import read_file_bytes
from blastwise.quantities import require_unit
from blastwise.records.drill_plan import Holes
from blastwise.units import convert_units

_AXES = ("PointY", "PointX", "PointZ")
"""The elements of the easting, the northing and the elevation."""
_INVALID_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DOCUMENT = """\
<?xml version="1.0" encoding="UTF-8"?>
<DRPPlan xmlns="http://www.iredes.org/xml/DrillRig" xmlns:IR="http://www.iredes.org/xml" \
xmlns:bw="urn:blastwise:decks" IRVersion="V 1.0" IRDownwCompat="V 1.0" DRPPlanVersion="V 1.0" \
DRPPlanDownwCompat="V 1.0">
{header}
  <DrillPosPlan IRVersion="V 1.0" IRDownwCompat="V 1.0">
{header}
    <PositionData>
      <Coordsystem>
        <IR:CoordSysName>local</IR:CoordSysName>
        <IR:TMatrix>{matrix}</IR:TMatrix>
        <IR:CsysType>L</IR:CsysType>
      </Coordsystem>
      <PlanIdRef/>
      <Bearing>0</Bearing>
    </PositionData>
  </DrillPosPlan>
  <DrillPlan>
    <NumberOfHoles>{count}</NumberOfHoles>
{holes}    <EquipmentData xmlns=""><IR:OptionData/></EquipmentData>
  </DrillPlan>
  <IR:GenTrailer>
    <IR:FileCloseDate>{time}</IR:FileCloseDate>
    <IR:ChkSum></IR:ChkSum>
  </IR:GenTrailer>
</DRPPlan>"""
_HEADER = """\
  <IR:GenHead>
    <IR:FileCreateDate>{time}</IR:FileCreateDate>
    <IR:IRversion DownwCompat="V 1.0">V 1.0</IR:IRversion>
  </IR:GenHead>
  <IR:PlanId>{name}</IR:PlanId>
  <IR:PlanName>{name}</IR:PlanName>
  <IR:Comment/><IR:Project/><IR:WorkOrder/>"""
_MATRIX_COLUMN = "<IR:Col><IR:x>{}</IR:x><IR:y>{}</IR:y><IR:z>{}</IR:z><IR:w>{}</IR:w></IR:Col>"
_HOLE = """\
    <Hole>
      <HoleId>{number}</HoleId>
      <HoleName>{name}</HoleName>
      <StartPoint>{collar}</StartPoint>
      <EndPoint>{toe}</EndPoint>
      <TypeOfHole>Undefined</TypeOfHole>
      <DrillBitDia>{diameter:.0f}</DrillBitDia>
      <HoleOptions>{decks}</HoleOptions>
    </Hole>
"""


def _parse_xml(path: Path) -> Element:
    """Return the root, without namespaces. A DTD is refused, so no entity is ever expanded."""

    def reject_doctype(*_: object) -> None:
        raise ValueError("it has a DOCTYPE declaration, which IREDES does not use")

    content = read_file_bytes(path)
    builder, parser = TreeBuilder(), expat.ParserCreate(namespace_separator=" ")
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.StartElementHandler = lambda tag, attributes: builder.start(tag.split()[-1], attributes)
    parser.EndElementHandler = lambda tag: builder.end(tag.split()[-1])
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise RecordsError("invalid-xml", f"Cannot read {path.name} as XML: {error}.") from error
    return builder.close()


def _parse_number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return np.nan


def read_iredes(path: Path) -> TraceFile:
    """Return the holes of an IREDES drill plan, or raise ``RecordsError`` for any other XML."""
    root = _parse_xml(path)
    if root.tag != "DRPPlan":
        raise RecordsError(
            "unsupported-file",
            f"{path.name} is XML of the kind <{root.tag}>. The only XML that is read is an IREDES "
            "drill plan, <DRPPlan>. Export that, or a CSV file.",
        )
    for matrix in root.iter("TMatrix"):
        rows = [[_parse_number(cell.text) for cell in column] for column in matrix]
        if any(value != (i == j) for i, row in enumerate(rows) for j, value in enumerate(row)):
            raise RecordsError(
                "local-coordinates",
                f"The holes of {path.name} are in local coordinates: its TMatrix is not the "
                "identity. Export the plan in the mine's grid.",
            )
    is_feet = root.find(".//Deck[@length_unit='ft']") is not None
    unit = "ft" if is_feet else "m"
    holes = [_parse_hole(hole, unit) for hole in root.iterfind(".//DrillPlan/Hole")]
    notes = [Diagnostic("iredes-axes", "As IREDES defines, PointX is read as the northing.")]
    stated_count = _parse_number(root.findtext(".//NumberOfHoles"))
    if stated_count > len(holes):
        raise RecordsError(
            "missing-holes",
            f"{path.name} states {stated_count:g} holes and lists {len(holes)}. Export it again.",
        )
    return TraceFile(holes, unit, notes)


def _parse_hole(hole: Element, unit: str) -> Trace:
    metres = [
        [_parse_number(hole.findtext(f"{end}/{axis}")) for axis in _AXES]
        for end in ("StartPoint", "EndPoint")
    ]
    points = convert_units(np.array(metres), "m", unit).round(6).tolist()
    decks = [deck.attrib for deck in hole.iterfind("HoleOptions/Deck")]
    if not decks and (diameter := _parse_number(hole.findtext("DrillBitDia"))) > 0:
        decks = [{"hole_diameter": str(diameter if unit == "m" else diameter / 25.4)}]
    name = (hole.findtext("HoleName") or "").strip() or (hole.findtext("HoleId") or "").strip()
    return Trace(name, list(map(tuple, points)), decks)


def encode_iredes(holes: Holes) -> bytes:
    """Return a plan of one blast as IREDES XML, with its decks in each hole's ``HoleOptions``."""
    holes = holes.one_blast()
    if (unit := require_unit("hole_x", holes.units["hole_x"])) not in ("m", "ft"):
        holes, unit = holes.in_units(holes.unit, "m"), "m"
    metres_per_unit = convert_units(1.0, unit, "m")

    def format_point(point: Point) -> str:
        texts = (
            np.format_float_positional(value * metres_per_unit, 7, trim="0") for value in point
        )
        pairs = sorted(zip(_AXES, texts, strict=True))
        return "".join(f"<IR:{axis}>{text}</IR:{axis}>" for axis, text in pairs)

    elements = [
        _HOLE.format(
            number=number,
            name=escape(hole.name),
            collar=format_point(hole.points[0]),
            toe=format_point(hole.points[-1]),
            diameter=float(hole.decks[0].get("hole_diameter", 0)) * (25.4 if unit == "ft" else 1),
            decks="".join(
                f"<bw:Deck {' '.join(f'{role}={quoteattr(deck[role])}' for role in deck)}/>"
                for deck in hole.decks
            ),
        )
        for number, hole in enumerate(iter_traces(holes, "IREDES"), start=1)
    ]
    time = datetime.datetime.now().isoformat(timespec="seconds")
    text = _DOCUMENT.format(
        time=time,
        header=_HEADER.format(time=time, name=escape(holes.blasts[0] or "Drill plan")),
        matrix="".join(_MATRIX_COLUMN.format(*column) for column in np.eye(4)),
        count=len(elements),
        holes="".join(elements),
    )
    content = _INVALID_CHARACTERS.sub(" ", text).replace("\n", "\r\n").encode()
    # The checksum is the CRC-32 of the file with this element empty.
    return content.replace(b"<IR:ChkSum>", b"<IR:ChkSum>%d" % zlib.crc32(content))
